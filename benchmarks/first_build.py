"""How long the autograd extension takes to build, with an empty cache.

python benchmarks/first_build.py
"""

import os
import tempfile
import time

from torch_nvtx._toolchain import build

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["TORCH_NVTX_CACHE"]:
        began = time.perf_counter()
        build.build()
        print(f"The first build takes {time.perf_counter() - began:.0f} s")
