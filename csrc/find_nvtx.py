"""Prints the include folder of the nvtx3 headers: the nvidia-nvtx package's, or CUDA's."""

import os
import sys
from pathlib import Path


def find() -> str:
    folders = [folder for entry in sys.path for folder in Path(entry).glob("nvidia/*/include")]
    folders.append(Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include"))
    for folder in folders:
        if (folder / "nvtx3" / "nvToolsExt.h").is_file():
            return str(folder)
    sys.exit("The nvtx3 headers were not found: pip install nvidia-nvtx, or set CUDA_HOME.")


if __name__ == "__main__":
    print(find())
