"""Prints the folder of yyjson's source, which its Python package ships."""

import sys
from pathlib import Path


def find() -> str:
    for entry in sys.path:
        if Path(entry, "yyjson", "yyjson.c").is_file():
            return str(Path(entry, "yyjson"))
    sys.exit("The source of yyjson was not found: pip install yyjson.")


if __name__ == "__main__":
    print(find())
