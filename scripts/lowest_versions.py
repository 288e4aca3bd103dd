"""Print pip constraints that hold every dependency at the lowest version pyproject.toml allows."""

import itertools
import re
import tomllib
from pathlib import Path

settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
project = settings["project"]
requirements = itertools.chain(project["dependencies"], *project["optional-dependencies"].values())
for requirement in sorted(set(requirements)):
    if floor := re.match(r"([\w.-]+)>=([\w.]+)", requirement):
        print(f"{floor[1]}=={floor[2]}")
