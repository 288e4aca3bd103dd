"""The command, the files it writes, and users' text within them."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from device_graphs import chain
from random_graphs import random_graph, random_input
from toolchains import call

import signbit
from signbit import Model, SignbitError, export
from signbit.graph import BYTE, INPUT, Graph, Node, Output, ops, reference

NAMES = (
    '"}; int x; //',
    "*/ ??/ \\",
    "a\nb\r\x1b1",
    "</script>${name}`",
    "süß 猫 \u2028",
    "%s",
    "",
)


@pytest.fixture
def named():
    node = Node("*/ oops ??/\n#error $x \\ é", ops.Clamp(0.0), (INPUT,))
    return Graph(
        chain((len(NAMES),), node.op).inputs, (node,), (Output("scores", node.name),)
    ).labelled(NAMES, NAMES[::-1])


@pytest.fixture
def saved(tmp_path):
    Model(random_graph(1)).save(tmp_path / "model")
    return random_graph(1)


@pytest.mark.parametrize(
    ("target", "files"),
    [
        ("c", ["digits.c", "digits.h", "digits_example.c"]),
        ("cortex-m4", ["digits.h", "digits.o", "digits_example.c"]),
        ("wasm", ["digits.d.mts", "digits.mjs", "digits.wasm", "digits_example.mjs"]),
    ],
)
def test_the_command_writes_the_same_files_each_time(run, saved, tmp_path, target, files):
    status, out, _ = run(f"export model --target {target} --name digits --out a/b --flash 1M")
    bundle = export.write(saved, target, "again", "digits")
    assert status == 0 and sorted(path.name for path in (tmp_path / "a/b").glob("[!.]*")) == files
    assert f"{bundle.footprint.flash:,} bytes" in out and f"{bundle.footprint.ram:,} bytes" in out
    assert (f"about {bundle.footprint.flash:,} bytes" in out) == (target == "c")
    for path in bundle.files:
        assert path.read_bytes() == (tmp_path / "a/b" / path.name).read_bytes()


@pytest.mark.parametrize("target", export.FORMATS)
def test_formats_give_the_model_back(run, saved, target):
    assert run(f"export model --target {target} --name my-net.v2 --out out")[0] == 0
    path, x = f"out/my-net.v2{export.FORMATS[target]}", random_input(saved, 4)
    np.testing.assert_array_equal(signbit.load(path)(x), reference.run(saved, x))


def test_an_imported_model_is_converted_and_never_overwritten(run, saved, tmp_path):
    (path,) = export.write(saved, "onnx", tmp_path).files
    before = path.read_bytes()
    status, _, errors = run("export net.onnx --target qonnx --out .")
    assert status == 1 and "replace net.onnx itself" in errors and path.read_bytes() == before
    assert run("export net.onnx --target safetensors --out .")[0] == 0
    x = random_input(saved, 4)
    np.testing.assert_array_equal(signbit.load("net.safetensors")(x), reference.run(saved, x))


@pytest.mark.parametrize("target", ["c", "cortex-m4", "wasm", "onnx", "qonnx"])
def test_a_new_model_replaces_an_earlier_export(saved, tmp_path, target):
    name, other = "x" * 63, chain((3,), ops.Clamp(0.0))
    export.write(other, target, tmp_path / "used", name)
    export.write(saved, target, tmp_path / "used", name)
    for path in export.write(saved, target, tmp_path / "fresh", name).files:
        assert path.read_bytes() == (tmp_path / "used" / path.name).read_bytes()


@pytest.mark.parametrize(
    ("target", "own"),
    [
        ("c", "net.c"),
        ("cortex-m4", "net.h"),
        ("wasm", "net.mjs"),
        ("x86-64", "net.o"),
        ("onnx", "net.onnx"),
    ],
)
def test_the_user_s_own_file_is_replaced_only_when_asked(run, saved, tmp_path, target, own):
    path, text = tmp_path / "out" / own, "/* The network stack, which calls signbit. */"
    path.parent.mkdir()
    path.write_text(text)
    status, _, errors = run(f"export model --target {target} --out out")
    assert status == 1 and own in errors and "--overwrite" in errors
    assert list(path.parent.iterdir()) == [path] and path.read_text() == text
    assert run(f"export model --target {target} --out out --overwrite")[0] == 0
    assert path.read_bytes() != text.encode()


@pytest.mark.parametrize("target", ["c", "cortex-m4", "wasm", "onnx"])
def test_an_edited_file_is_replaced_only_when_asked(saved, tmp_path, target):
    out = tmp_path / "out"
    for path in export.write(chain((3,), ops.Clamp(0.0)), target, out).files:
        path.write_bytes(path.read_bytes() + b"\n")
        before = {each: each.read_bytes() for each in out.iterdir()}
        with pytest.raises(SignbitError, match=f"{path.name} exists.*--overwrite"):
            export.write(saved, target, out)
        assert {each: each.read_bytes() for each in out.iterdir()} == before
        export.write(saved, target, out, overwrite=True)
        assert path.read_bytes() != before[path]


def test_targets_can_share_a_folder(saved, tmp_path):
    for graph in (chain((3,), ops.Clamp(0.0)), saved):
        for target in ("c", "wasm", "cortex-m4", "onnx"):
            export.write(graph, target, tmp_path)
    assert signbit.load(tmp_path / "net.onnx").graph.input == saved.input


@pytest.mark.parametrize(
    ("first", "second", "stale"), [("c", "cortex-m4", "net.c"), ("cortex-m4", "c", "net.o")]
)
def test_no_earlier_network_is_left_beside_a_new_header(tmp_path, first, second, stale):
    graph, path = chain((3,), ops.Clamp(0.0)), tmp_path / stale
    for target in (first, second):
        export.write(graph, target, tmp_path)
    assert not path.exists()
    path.write_text("mine")
    for overwrite in (False, True):
        export.write(graph, second, tmp_path, overwrite=overwrite)
        assert path.read_text() == "mine"


def test_another_model_file_is_not_replaced(saved, tmp_path):
    for _ in range(2):
        (path,) = export.write(saved, "safetensors", tmp_path).files
    before = path.read_bytes()
    with pytest.raises(SignbitError, match="exists"):
        export.write(chain((3,), ops.Clamp(0.0)), "safetensors", tmp_path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target z80 --out out", "no target 'z80'. Choose from: c, cortex-m0"),
        ("--target cortex-m0 --float-abi hard --out out", "Choose from: soft."),
        ("--target wasm --float-abi hard --out out", "needs none"),
        ("--target onnx --ram 1K --out out", "are for devices"),
        ("--target onnx --name ../x --out out", "no plain file name"),
        ("--target c --flash lots --out out", "'lots' is no size"),
        ("--target cortex-m4 --flash 1K --out out", "more than the limit"),
        ("--target c --out model", "cannot make the folder model"),
    ],
)
def test_refusals(run, saved, tmp_path, options, message):
    status, _, errors = run(f"export model {options}")
    assert status == 1 and message in errors
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_help_lists_every_target(run):
    text = "".join(run("export --help")[1].split())
    assert all(target in text for target in export.TARGETS)


@pytest.mark.parametrize("name", ["", "1st", "_x", "a-b", "../x", "a;b", "é", "net\n", "x" * 64])
def test_names_that_are_no_identifiers_are_refused(saved, tmp_path, name):
    with pytest.raises(SignbitError, match="identifier"):
        export.write(saved, "c", tmp_path, name)


@pytest.mark.parametrize("name", ["int", "word", "main", "step0", "constants", "all"])
def test_names_cannot_clash_with_the_generated_ones(toolchain, tmp_path, name):
    tools = toolchain("c")
    assert "passed" in tools.self_test(
        tmp_path, tools.export(chain((3,), ops.Clamp(0.0)), tmp_path, name)
    )


def test_names_stay_text_in_c_and_the_header_suits_cpp(toolchain, missing, named, tmp_path):
    toolchain("c").export(named, tmp_path)
    shutil.which("g++") or missing("g++")
    (tmp_path / "main.cpp").write_text(
        """#include <cstdio>
        #include <initializer_list>
        #include "net.h"
        #include "net.h"
        int main() {
            const char *classes[NET_OUTPUT_SIZE] = NET_CLASS_NAMES, *columns[] = NET_COLUMN_NAMES;
            float input[NET_INPUT_SIZE] = {1}, scores[NET_OUTPUT_SIZE];
            alignas(8) char workspace[NET_WORKSPACE_BYTES];
            net_run(input, scores, workspace);
            for (auto names : {classes, columns})
                for (int i = 0; i < NET_OUTPUT_SIZE; i++) std::printf("%s%c", names[i], 0);
            return scores[0] != 1;
        }"""
    )
    strict = ("-Wall", "-Wextra", "-Werror", "-pedantic")
    call("gcc", "-std=c99", *strict, "-c", "net.c", folder=tmp_path)
    call("g++", "-std=c++11", *strict, "main.cpp", "net.o", folder=tmp_path)
    printed = subprocess.check_output([tmp_path / "a.out"]).decode()
    assert printed.split("\0")[:-1] == [*NAMES, *NAMES[::-1]]


def node(folder, script):
    (folder / "main.mjs").write_text(f'import * as net from "./net.mjs";\n{script}')
    return json.loads(call("node", "main.mjs", folder=folder))


def test_names_stay_text_in_javascript(toolchain, named, tmp_path):
    toolchain("wasm").export(named, tmp_path)
    printed = node(tmp_path, "console.log(JSON.stringify([...net.classes, ...net.columns]))")
    assert printed == [*NAMES, *NAMES[::-1]]
    assert "</script" not in (tmp_path / "net.mjs").read_text()


@pytest.mark.parametrize(
    ("grid", "bad"),
    [(BYTE, "0.5, 256, -1, NaN, '1', null"), (None, "NaN, 1e39, -Infinity, '1', null")],
)
def test_the_module_checks_its_input(toolchain, tmp_path, grid, bad):
    toolchain("wasm").export(chain((3,), ops.Clamp(0.0), grid=grid), tmp_path)
    script = f"""
        import {{ readFileSync }} from "node:fs";
        const model = await net.load(readFileSync("net.wasm"));
        const first = model.run([1, 9, 9]);
        const samples = [undefined, [1], [1, 2, 3, 4], ...[{bad}].map((x) => [0, x, 0])];
        const accepted = samples.filter((sample) => {{
            try {{ return model.run(sample); }} catch (e) {{ return e.name != "RangeError"; }}
        }});
        console.log(JSON.stringify([accepted, model.predict(Uint8Array.of(0, 5, 5)), [...first]]));
    """
    assert node(tmp_path, script) == [[], 1, [1, 9, 9]]


def test_exporting_needs_neither_torch_nor_a_compiler(saved, tmp_path):
    script = (
        "import sys, signbit; from signbit import export; model = signbit.load('model')\n"
        "for target in ('c', 'cortex-m4', 'wasm'): export.write(model, target, target)\n"
        "assert not {'torch', 'onnx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env={"PATH": ""}, check=True)
