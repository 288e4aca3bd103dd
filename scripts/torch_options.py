"""Print the option that makes pip take PyTorch's CPU build, on a machine that should have it.

On Linux, PyPI's torch brings gigabytes of CUDA, which are useless without NVIDIA's driver. pip
prefers version 2.13.0+cpu to 2.13.0, so it is enough to tell it where the CPU builds are listed.
Run this with the Python whose pip will install.
"""

import ctypes
import re
import subprocess
import sys

# A page of torch's files alone, so every other package still comes from PyPI.
CPU_BUILDS = "https://download.pytorch.org/whl/cpu/torch/"


def has_nvidia_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def pip_has_its_own_sources() -> bool:
    """Whether pip's files or environment variables say where packages come from."""
    settings = subprocess.check_output([sys.executable, "-m", "pip", "config", "list"], text=True)
    source = r"^[^=]+\.(index-url|extra-index-url|find-links|no-index)='[^']"
    return re.search(source, settings, re.MULTILINE) is not None


def options() -> list[str]:
    if sys.platform != "linux" or has_nvidia_driver() or pip_has_its_own_sources():
        return []
    return ["--find-links", CPU_BUILDS]


if __name__ == "__main__":
    print(*options())
