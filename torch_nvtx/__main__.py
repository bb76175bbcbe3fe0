import gc
import sys


def main() -> int:
    # Collections while importing and at exit would be a tenth of a small report's time.
    gc.set_threshold(100_000)
    from . import cli

    code = cli.main()
    gc.freeze()
    return code


if __name__ == "__main__":
    sys.exit(main())
