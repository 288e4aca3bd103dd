"""Following a page of the manual as a reader would: each example in turn, in one folder.

| Block | What is done with it |
|---|---|
| `python` | Run, with the names of the page's earlier examples |
| `sh` | Each command is run as typed, unless UNRUN or SHORTENED matches it |
| `js` | Run by Node, beside the module that the page last exported |
| `c` | Compiled, after the page's earlier C, with the header that the page last exported |
| `LANGUAGE file=NAME` | Saved, for a later command to use |
| `text` | Compared with what the last example printed. A line of `...` stands for any lines. |
| `text figures-vary`, `text kernels-vary` | The same, but for numbers or the names of kernels |
| `text first-line` | The same, for the first line's words alone |
| `text diagram` | Nothing |

Any other block fails, so no example can go untested unnoticed.
"""

import argparse
import io
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import nullcontext, redirect_stderr, redirect_stdout
from importlib import metadata
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest
import typer
from markdown_it import MarkdownIt
from stand_ins import STAND_INS, provided
from toolchains import STRICT, call

from signbit import cli
from signbit.compiler.kernels.methods import METHODS
from signbit.nn import plain_pytorch

ROOT = Path(__file__).parents[1]
COMMANDS = typer.main.get_command(cli.app).commands

# Commands that cannot run in a test. `check` goes as far with them as it can.
UNRUN = {
    r"--device cuda": "needs a GPU",
    r"^(pip|npm|apt-get) install": "needs the network",
    r"^make (demo|test)": "needs the network, and would run this test again",
    r"http\.server": "never ends",
    r"benchmarks/(larq_engine|webassembly|ptx_digests)": "needs a package that is no dependency",
    r"benchmarks/(accuracy_chart|chart|latency|search|second_set|training)": "takes minutes",
    r"benchmarks/instructions\.py(?! --model)": "takes minutes",
}
# What is added to a long command to make it short, except on the pages that run as typed.
SHORTENED = {
    r"signbit train": "--epochs 1 --set epoch_steps=1",
    r"signbit train (mnist|fashion|cifar10|svhn)-": "--set width=0.125",
    r"signbit train .*--target": "--effort 1",
    r"signbit bench": "--seconds 0",
    r"signbit bench(?! --train)( --|$)": "first.safetensors --batch 1 --threads 1",
    r"signbit bench --train": "MLP-256",
    r"benchmarks/shapes": "--count 1",
    r"benchmarks/shortcuts": "--data mnist --epochs 1 --seeds 1",
}
AS_TYPED = {ROOT / "README.md", ROOT / "docs/tutorial.md", ROOT / "docs/cli.md"}
# The programs that a machine may lack, and the commands that call them.
TOOLS = {
    "cc": r"^cc ",
    "node": r"^node ",
    "espeak-ng": r"espeak-ng|examples/firmware$",
    "arm-none-eabi-gcc": r"arm-none-eabi-gcc|examples/firmware$|benchmarks/(instructions|sound)",
    "qemu-system-arm": r"qemu-system-arm|examples/firmware$|benchmarks/(instructions|sound)",
}
SHELL = {
    "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    "MAKEFLAGS": "",  # the settings of the make that runs the tests
    "PYTHON": sys.executable,
    # These keep torchrun on loopback.
    "PET_LOCAL_ADDR": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}
# The manual's sizes of code and counts of instructions are those of the pinned LLVM.
_PINS = (ROOT / "constraints.txt").read_text("utf-8").split()
HAS_PINNED_LLVM = f"llvmlite=={metadata.version('llvmlite')}" in _PINS


class Block(NamedTuple):
    language: str
    tags: list[str]
    text: str


def blocks(markdown):
    for token in MarkdownIt().parse(markdown):
        if token.type in ("fence", "code_block"):
            language, *tags = token.info.split() or [""]
            yield Block(language, tags, token.content)


class Reader:
    """Works in the current folder, which gets what examples use of the repository."""

    def __init__(self, is_as_typed=True):
        self.is_as_typed = is_as_typed
        self.lacking = []  # the tools for want of which examples were passed over
        self._names, self._c, self._unused_files = {"__name__": "__main__"}, "", set()
        self._printed = None
        for folder in "pretrained", "examples":
            shutil.copytree(ROOT / folder, folder, ignore=shutil.ignore_patterns("build", "model"))
        for folder in "benchmarks", "tests":
            Path(folder).symlink_to(ROOT / folder)

    def follow(self, markdown):
        for block in blocks(markdown):
            match block:
                case Block("text", ["diagram"]):
                    pass
                case Block("text", [] | ["figures-vary" | "kernels-vary"] as tags, text):
                    self._compare(text, tags)
                case Block("text", ["first-line"], text):
                    self._compare(f"{text.splitlines()[0]}\n...", ["figures-vary"])
                case Block(_, [tag], text) if tag.startswith("file="):
                    Path(name := tag.removeprefix("file=")).write_text(text, "utf-8")
                    self._unused_files.add(name)
                case Block("python" | "sh" | "js" | "c" as language, [], text):
                    with redirect_stdout(io.StringIO()) as printed, redirect_stderr(printed):
                        getattr(self, f"_run_{language}")(text)
                    self._printed = printed.getvalue()
                case _:
                    pytest.fail(f"no test covers {block}. See tests/manual_reader.py.")
        assert not self._unused_files, "no command uses a file that the page shows"

    def _compare(self, shown, tags):
        assert self._printed is not None, f"no example printed\n{shown}"
        if not self.lacking:
            parts = (re.escape(part) for part in comparable(shown, tags).split("...\n"))
            is_equal = re.fullmatch("(?:.*\n)*".join(parts), comparable(self._printed, tags))
            assert is_equal, f"the manual shows\n{shown}\nbut the example printed\n{self._printed}"
        self._printed = None

    def _has(self, *tools):
        """Once a tool is lacking, later tools may not find their input, so none runs."""
        self.lacking += [x for x in tools if not shutil.which(x) and x not in self.lacking]
        return not (tools and self.lacking)

    def _run_python(self, text):
        exec(compile(text, "the example", "exec"), self._names)

    def _run_js(self, text):
        if self._has("node"):
            folder = last_exported("net.mjs")
            (folder / "example.mjs").write_text(text, "utf-8")
            print(call("node", "example.mjs", folder=folder), end="")

    def _run_c(self, text):
        self._c += text
        if self._has("cc"):
            Path("example.c").write_text(self._c, "utf-8")
            call("cc", *STRICT, "-c", "example.c", f"-I{last_exported('net.h')}", folder=".")

    def _run_sh(self, text):
        # A loop's lines are indented, up to its `done`.
        for command in re.split(r"\n(?! |done)", text.replace("\\\n", "").strip()):
            command = re.sub(r" +# .*", "", command)
            self._unused_files -= set(command.split())
            if any(re.search(pattern, command) for pattern in UNRUN):
                for stage in command.split(" | "):
                    check(stage)
            elif self._has(*(tool for tool, users in TOOLS.items() if re.search(users, command))):
                self._run_command(command)

    def _run_command(self, command):
        added = (
            [] if self.is_as_typed else [y for x, y in SHORTENED.items() if re.search(x, command)]
        )
        command = " ".join([command, *added])
        for name in STAND_INS.keys() & command.split():
            provided(name)
        # Compiling training kernels would take longer than a shortened run.
        with plain_pytorch() if added and command.startswith("signbit train") else nullcontext():
            run(command)


def last_exported(name):
    return max(Path().rglob(name), key=lambda path: path.stat().st_mtime_ns).parent


def comparable(output, tags):
    if "figures-vary" in tags or not HAS_PINNED_LLVM:
        output = re.sub(r"-?\d+([.,]\d+)*( [µm]s\b)?", "0", output)
    if "kernels-vary" in tags:
        names = sorted((method.name for method in METHODS), key=len, reverse=True)
        output = re.sub("|".join(names), "kernel", output)
    lines = (" ".join(line.split()) for line in re.sub("─+", "─", output).splitlines())
    return "".join(f"{line}\n" for line in lines if line)


def run(command):
    """Run a command, which must succeed. A plain `signbit` stays in this process, to save time."""
    if re.fullmatch(r"signbit [^|&>]*", command):
        with pytest.raises(SystemExit) as end:
            cli.main(shlex.split(command)[1:])
        status = end.value.code
    else:
        done = subprocess.run(
            ["sh", "-ec", command],
            env=os.environ | SHELL,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=300,
        )
        print(done.stdout, end="")
        status = done.returncode
    assert status == 0, f"{command}\n{sys.stdout.getvalue()[-3000:]}"


def check(command):
    """Check that what a command names is there, and that its program takes its arguments."""
    match shlex.split(re.sub(r"^(\w+=\S+ )+", "", command)):
        case ["signbit", name, *arguments]:
            COMMANDS[name].make_context(name, arguments)
        case ["python", "-m", module, *arguments]:
            parse(lambda: runpy.run_module(module, run_name="__main__"), arguments)
        case ["python", script, *arguments] if "argparse" in Path(script).read_text("utf-8"):
            parse(lambda: runpy.run_path(script, run_name="__main__"), arguments)
        case ["python", script, *_]:
            runpy.run_path(script)  # its imports
        case ["make", *targets]:
            call("make", "--dry-run", f"PYTHON={sys.executable}", *targets, folder=ROOT)
        case ["pip", "install", *_]:
            project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
            for extras in re.findall(r"\[(.*?)\]", command):
                assert set(extras.split(",")) <= project["optional-dependencies"].keys(), extras
        case ["apt-get", "install", *packages]:
            assert set(packages) <= set((ROOT / ".ci/run").read_text("utf-8").split()), packages
        case ["npm", "install", package]:
            assert package in (ROOT / "benchmarks/webassembly.py").read_text("utf-8")
        case _:
            pytest.fail(f"nothing checks {command!r}.")


def parse(program, arguments):
    """Run a Python program until it has accepted its arguments."""

    class Accepted(Exception):
        pass

    def parse_and_stop(parser, *_):
        assert not parser.parse_known_args(arguments)[1]
        raise Accepted

    with (
        mock.patch.object(argparse.ArgumentParser, "parse_args", parse_and_stop),
        pytest.raises(Accepted),
    ):
        program()
