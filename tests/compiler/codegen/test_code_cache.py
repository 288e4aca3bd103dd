"""Compiled code on disk."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from signbit.compiler.codegen import code_cache

MNIST = Path(__file__).parents[3] / "pretrained" / "mnist.safetensors"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SIGNBIT_CACHE", str(tmp_path))
    return tmp_path / "signbit-code"


def code_for(key, fresh):
    return code_cache.cached(key, lambda: fresh)


def test_code_is_compiled_once_for_each_key_and_is_private(folder):
    assert [code_for(*each) for each in ((b"a", b"1"), (b"b", b"2"), (b"a", b"3"))] == [
        b"1",
        b"2",
        b"1",
    ]
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())}
    assert modes == {0o700, 0o600}


def with_a_flipped_bit(path):
    *content, last = path.read_bytes()
    path.write_bytes(bytes([*content, last ^ 1]))


def with_another_keys_content(path):
    code_for(b"other", b"other code")
    next(each for each in path.parent.iterdir() if each != path).replace(path)


@pytest.mark.parametrize(
    "spoil",
    [
        with_a_flipped_bit,
        with_another_keys_content,
        lambda path: path.write_bytes(b""),
        lambda path: path.chmod(0o666),
    ],
)
def test_a_spoilt_file_is_replaced(folder, spoil):
    code_for(b"key", b"old")
    spoil(*folder.iterdir())
    assert [code_for(b"key", b"new"), code_for(b"key", b"newer")] == [b"new", b"new"]


def test_another_users_file_is_not_run(folder, monkeypatch):
    code_for(b"key", b"theirs")
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert code_for(b"key", b"ours") == b"ours"


def test_a_folder_that_cannot_be_written_does_no_harm(folder):
    folder.write_text("a file is in the way")
    assert [code_for(b"key", b"1"), code_for(b"key", b"2")] == [b"1", b"2"]
    assert folder.read_text() == "a file is in the way"


def test_the_longest_unused_goes_first(folder, monkeypatch):
    monkeypatch.setattr(code_cache, "MAX_BYTES", 2500)
    for key in (b"a", b"b"):
        code_for(key, key * 1000)
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    code_for(b"a", b"")
    code_for(b"c", b"c" * 1000)
    assert [len(code_for(key, b"")) for key in (b"a", b"c", b"b")] == [1000, 1000, 0]


def test_a_second_process_compiles_nothing_and_gives_the_same_scores(folder):
    def scores(setup):
        code = (
            f"import numpy, signbit; from signbit.compiler.codegen import llvm; {setup};"
            f"print(signbit.load({str(MNIST)!r})(numpy.eye(28)[None, None] * 255).tolist())"
        )
        return subprocess.run([sys.executable, "-c", code], check=True, capture_output=True).stdout

    assert scores("pass") == scores("llvm.object_file = None")
