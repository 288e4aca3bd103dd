"""A library builds in users' build systems, and its example runs."""

import json
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from device_graphs import chain
from mixed_graphs import mixed_graph
from random_graphs import Grower
from toolchains import STRICT, call

from signbit import Model, SignbitError, export
from signbit.compiler.codegen import targets
from signbit.export.self_test import self_test
from signbit.graph import BYTE, INPUT, ops, reference

ARDUINO = Path("/usr/share/arduino/hardware")
MACHINE_CODE = [name for name in targets.DEVICES if name not in ("c", "wasm")]


@pytest.fixture
def tool(missing):
    return lambda name: shutil.which(name) or missing(name)


@pytest.fixture
def classifier():
    grower = Grower(0, (16,), BYTE)
    return grower.draft.finish(grower.affine(grower.conv(grower.binary_block(INPUT), 5)))


def example_prints(graph):
    """The example classifies the self-test's last sample."""
    test = self_test(graph)
    scores = reference.run(graph, test.inputs[0].sample(test.starts[-1])[None])
    return f"net: self-test passed\nclass {scores.argmax()}\n"


def run_self_test(tools, folder):
    """Build all that is in `src`, as Arduino and PlatformIO do."""
    (folder / "main.c").write_text(
        '#include "src/net_self_test.h"\n'
        "static float scores[NET_OUTPUT_SIZE], input[NET_INPUT_SIZE];\n"
        "static uint64_t workspace[NET_WORKSPACE_BYTES / 8];\n"
        "int main(void) { return net_self_test((void *)input, scores, workspace); }\n"
    )
    tools.run(folder, "main.c", *(folder / "src").glob("*.[cS]"))


@pytest.mark.parametrize("target", ["c", "x86-64"])
def test_the_cmake_example_runs(run, tool, toolchain, classifier, tmp_path, target):
    tools = toolchain(target)
    Model(classifier).save(tmp_path / "model")
    assert run(f"export model --target {target} --library --out net")[0] == 0
    library = (tmp_path / "net").rename(tmp_path / "my project")
    options = f"-DCMAKE_C_COMPILER={tools.compiler[0]}", f"-DCMAKE_C_FLAGS={' '.join(STRICT)}"
    call(tool("cmake"), "-S", library / "examples/cmake", "-B", "build", *options, folder=tmp_path)
    call("cmake", "--build", "build", folder=tmp_path)
    assert call(*tools.emulator, "build/example", folder=tmp_path) == example_prints(classifier)


def test_cmake_links_two_networks_for_a_chip_named_in_the_c_flags(
    tool, toolchain, classifier, tmp_path
):
    tools = toolchain("riscv32")
    for name in ("one", "two"):
        export.write(classifier, "esp32-c3", tmp_path / name, name, library=True)
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(both C)\n"
        "add_subdirectory(one)\nadd_subdirectory(two)\n"
    )
    options = (
        *("-DCMAKE_SYSTEM_NAME=Generic", "-DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY"),
        f"-DCMAKE_C_COMPILER={tools.compiler[0]}",
        f"-DCMAKE_C_FLAGS=-ffreestanding {' '.join(tools.compiler[1:])}",
    )
    call(tool("cmake"), "-B", "build", *options, folder=tmp_path)
    call("cmake", "--build", "build", folder=tmp_path)
    (tmp_path / "main.c").write_text(
        '#include "one/src/one_self_test.h"\n#include "two/src/two_self_test.h"\n'
        "static uint8_t x[16];\nstatic float y[5];\n"
        "static uint64_t room[ONE_WORKSPACE_BYTES / 8];\n"
        "int main(void) {\n"
        "return one_self_test(x, y, room) || two_self_test(x, y, room)\n"
        "    || one_class(y) != two_predict(x, y, room); }\n"
    )
    tools.run(tmp_path, "main.c", *tmp_path.glob("build/*/*.a"))


def test_the_sketch_builds_and_runs_on_an_arduino_mega(tool, missing, classifier, tmp_path):
    if not ARDUINO.exists():
        missing("arduino-core-avr")
    export.write(classifier, "c", tmp_path / "libraries/net", library=True)
    (tmp_path / "build").mkdir()
    call(
        *(tool("arduino-builder"), "-hardware", ARDUINO, "-hardware", "/usr/share/arduino-builder"),
        *("-tools", "/usr/bin", "-libraries", "libraries", "-build-path", tmp_path / "build"),
        # Debian 12's core uses this macro, which its own compiler does not define for C++.
        *("-prefs", "compiler.cpp.extra_flags=-DDECIMAL_DIG=__DECIMAL_DIG__"),
        *("-fqbn", "arduino:avr:mega:cpu=atmega2560", "libraries/net/examples/arduino/arduino.ino"),
        folder=tmp_path,
    )
    # A sketch never ends. The simulator prints each line of the serial port, in colour.
    command = "timeout", "60", tool("simavr"), "-m", "atmega2560", "-f", "16000000"
    with subprocess.Popen(
        (*command, "build/arduino.ino.elf"), cwd=tmp_path, stderr=subprocess.PIPE, text=True
    ) as board:
        lines = [board.stderr.readline() for _ in range(2)]
        board.terminate()
    assert re.sub(r"\x1b\[\d+m|\.", "", "".join(lines)) == example_prints(classifier)


@pytest.mark.parametrize("name", [*MACHINE_CODE, "riscv32-hard"])
def test_gnu_s_assembler_takes_the_code(toolchain, tmp_path, name):
    tools = toolchain(name)
    graph = mixed_graph(len(name))
    export.write(graph, tools.target, tmp_path, float_abi=tools.float_abi, library=True)
    run_self_test(tools, tmp_path)


@pytest.mark.parametrize(
    ("chip", "build"),
    [
        ("nrf52840", "cortex-m4-softfp"),
        ("rp2350", "cortex-m33"),
        ("nrf52810", "cortex-m4"),
        ("rp2040", "cortex-m33"),
        ("stm32f7", "cortex-m7"),
    ],
)
def test_it_links_with_any_abi_that_can_run_it(toolchain, classifier, tmp_path, chip, build):
    export.write(classifier, chip, tmp_path, library=True)
    run_self_test(toolchain(build), tmp_path)


@pytest.mark.parametrize(
    ("chip", "build"),
    [
        ("nrf52840", "cortex-m4-soft"),
        ("nrf52810", "cortex-m3"),
        ("stm32f1", "cortex-m0"),
        ("imxrt1062", "cortex-m4"),
        ("rp2350", "cortex-m7"),
        ("cortex-m55", "cortex-m33"),
        ("rp2040", "riscv32"),
        ("esp32-c3", "riscv32-hard"),
        ("esp32-p4", "riscv32"),
    ],
)
def test_a_build_that_cannot_run_it_says_so(toolchain, tmp_path, chip, build):
    export.write(chain((3,), ops.Clamp(0.0)), chip, tmp_path, library=True)
    with pytest.raises(AssertionError, match="Export it again with this chip as --target"):
        call(*toolchain(build).compiler, "-ffreestanding", "-c", "src/net.c", folder=tmp_path)


def test_another_target_leaves_nothing_behind_but_edits(classifier, tmp_path):
    def contents(folder):
        return {x.relative_to(folder): x.read_bytes() for x in folder.rglob("*") if x.is_file()}

    used, fresh = tmp_path / "used", tmp_path / "fresh"
    for folder, target in ((used, "rp2040"), (used, "esp32"), (fresh, "esp32")):
        export.write(classifier, target, folder, library=True)
    assert contents(used) == contents(fresh)

    export.write(classifier, "rp2040", used, library=True)
    (used / "src/net_code.S").write_text("mine")
    export.write(classifier, "esp32", used, library=True)
    assert (used / "src/net_code.S").read_text() == "mine"


def test_a_project_s_own_build_file_is_kept(classifier, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("mine")
    with pytest.raises(SignbitError, match=r"CMakeLists\.txt exists"):
        export.write(classifier, "c", tmp_path, library=True)
    assert [path.name for path in tmp_path.iterdir()] == ["CMakeLists.txt"]


@pytest.mark.parametrize(("chip", "answer"), [("nrf52840", "y"), ("nrf52810", "n"), ("esp32", "n")])
def test_the_manifests(classifier, tmp_path, chip, answer):
    export.write(classifier, chip, tmp_path, "words", library=True)
    assert json.loads((tmp_path / "library.json").read_text())["name"] == "words"
    assert f"USES_FPU\n\tdef_bool {answer}\n" in (tmp_path / "zephyr/Kconfig").read_text()


@pytest.mark.parametrize("target", ["wasm", "onnx"])
@pytest.mark.parametrize("option", ["library", "updatable"])
def test_only_c_has_libraries_and_weights_files(classifier, tmp_path, target, option):
    with pytest.raises(SignbitError, match=f"--{option} is for targets that C calls"):
        export.write(classifier, target, tmp_path, **{option: True})


@pytest.mark.parametrize(
    ("task", "scores", "answers"),
    [
        ("classification", [[1, 3, 2], [-2, -3, -1], [5, 5, 1], [0, 7, 7]], [1, 2, 0, 1]),
        ("anomaly", [[0.5], [1], [1.001]], [0, 0, 1]),
    ],
)
def test_the_class_is_python_s(toolchain, tmp_path, task, scores, answers):
    graph = chain((len(scores[0]),), ops.Clamp(-9.0))
    graph = replace(graph, outputs=(replace(graph.outputs[0], task=task),))
    assert Model(graph).predict(np.float32(scores)).tolist() == answers
    export.write(graph, "c", tmp_path)
    calls = (
        f'printf("%d ", net_predict((float[]){{{str(row)[1:-1]}}}, y, room));' for row in scores
    )
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "net.h"\n'
        "float y[NET_OUTPUT_SIZE];\nuint64_t room[NET_WORKSPACE_BYTES / 8];\n"
        f"int main(void) {{ {' '.join(calls)} }}\n"
    )
    assert list(map(int, toolchain("c").run(tmp_path, "main.c", "net.c").split())) == answers


def test_one_score_gives_no_class(tmp_path):
    graph = chain((1,), ops.Clamp(-9.0))
    with pytest.raises(SignbitError, match="one score"):
        Model(graph).predict(np.float32([[0.9]]))
    export.write(graph, "c", tmp_path)
    assert not re.search("net_(predict|class)", (tmp_path / "net.h").read_text())


@pytest.mark.parametrize("name", ["time", "math", "features", "String", "Arduino"])
def test_a_library_s_header_hides_no_system_header(classifier, tmp_path, name):
    with pytest.raises(SignbitError, match=f"{name}.h would hide"):
        export.write(classifier, "c", tmp_path, name, library=True)
    assert not list(tmp_path.iterdir())


def test_an_export_that_is_not_updatable_removes_the_earlier_weights(classifier, tmp_path):
    export.write(classifier, "c", tmp_path, updatable=True)
    assert (tmp_path / "net.weights").exists()
    export.write(classifier, "c", tmp_path)
    assert not (tmp_path / "net.weights").exists()


def test_a_regression_has_no_class_and_its_example_runs(toolchain, classifier, tmp_path):
    graph = replace(classifier, outputs=(replace(classifier.outputs[0], task="regression"),))
    export.write(graph, "c", tmp_path, library=True)
    assert "net_predict" not in (tmp_path / "src/net.h").read_text()
    printed = toolchain("c").run(tmp_path, "-Isrc", "examples/main.c", "src/net.c")
    assert printed == "net: self-test passed\n"
