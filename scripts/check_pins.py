"""Check that constraints.txt can be installed from PyPI's wheels, on the given Python versions.

uv resolves for other systems, and reads only each wheel's metadata. It ignores pip's settings, so
a CPU build of torch that pip has been pointed to cannot hide what PyPI's build requires.
"""

import itertools
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PLATFORMS = [
    "x86_64-manylinux_2_28",
    "aarch64-manylinux_2_35",
    "aarch64-apple-darwin",
    "x86_64-pc-windows-msvc",
]
OLDEST_MACOS = "14.0"  # that torch has wheels for


def resolves(platform: str, python: str) -> bool:
    command = [
        *(sys.executable, "-m", "uv", "pip", "compile", "pyproject.toml", "--all-extras"),
        *("--constraints", "constraints.txt", "--only-binary", ":all:", "--no-config", "--quiet"),
        *("--python-platform", platform, "--python-version", python),
    ]
    environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": OLDEST_MACOS}
    done = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.DEVNULL)
    return done.returncode == 0


if __name__ == "__main__":
    for platform, python in itertools.product(PLATFORMS, sys.argv[1:]):
        if not resolves(platform, python):
            sys.exit(f"constraints.txt does not resolve for Python {python} on {platform}.")
        print(f"constraints.txt resolves for Python {python} on {platform}.")
