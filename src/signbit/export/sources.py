"""A bundle's text files, filled in from `templates/`. Users' names are escaped on the way in."""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import resources
from string import Template
from typing import Any

import numpy as np

from signbit.compiler.codegen import Builder, Target, c_text
from signbit.compiler.codegen.ir import pointer
from signbit.compiler.plan.program import Kernel, Program
from signbit.export import interface, meanings
from signbit.export.footprint import layer_name, workspace_bytes
from signbit.export.interface import Argument
from signbit.export.literals import c_string, json_text, wrapped
from signbit.export.self_test import self_test
from signbit.export.stream import TABLES, StreamCode
from signbit.export.weights_file import WeightsFile
from signbit.graph import Graph, inputs
from signbit.graph.ports import nested, paths
from signbit.sizes import ceil_div, round_up

_WORDS_A_LINE = 8
_WASM_PAGE = 2**16  # also the size of the stack


@dataclass(frozen=True)
class Sources:
    """The texts of one bundle, by what follows its name in their files' names."""

    graph: Graph
    program: Program
    target: Target
    name: str
    stream: StreamCode | None = None
    weights: WeightsFile | None = None  # in an updatable bundle

    @cached_property
    def arguments(self) -> list[Argument]:
        return interface.arguments(self.graph)

    @property
    def inputs(self) -> list[Argument]:
        return self.arguments[: len(self.graph.inputs)]

    @property
    def outputs(self) -> list[Argument]:
        return self.arguments[len(self.graph.inputs) :]

    def kernels(self) -> str:
        """The whole network as C."""
        k = Builder(self.target, "run")
        self.program.call_kernels(k, [k.parameter(pointer) for _ in self._addresses])
        subroutines = map(c_text.function_text, self.program.subroutines)
        kernels = map(self._kernel_text, self.program.kernels)
        functions = "\n\n".join(
            [*subroutines, *kernels, c_text.function_text(k.function, self._addresses)]
        )
        if self.stream:
            if self.stream.tables.size:
                table = _words_text(self.stream.tables.view("<u2"))
                functions += f"\n\nstatic const uint16_t {TABLES}[] = {{\n{table}\n}};"
            functions += "".join(f"\n\n{c_text.function_text(x)}" for x in self.stream.functions)
        return self.filled(
            "net.c",
            preamble=c_text.preamble(functions),
            functions=functions,
            constants=_words_text(self.program.constants.view("<u4")),
            unchecked=self.filled("unchecked.c") if self.weights else "",
        )

    def for_c(self) -> dict[str, str]:
        """The header and the example program."""
        library = self.name + (".o" if self.target.triple else ".c")
        fields = {"library": library, "self_test": self.self_test(), "buffers": self.buffers}
        return {".h": self.header(), "_example.c": self.filled("example.c", **fields)}

    def self_test(self) -> str:
        """The C function `<name>_self_test`, and those that serve it."""
        fills = (f"fill_{x.variable}({x.variable}, starts[i]);" for x in self.inputs)
        checks = [f"check_{x.variable}({x.variable}, i)" for x in self.outputs]
        return self.filled(
            "self_test.c",
            arrays=", ".join(f"{x.c_type} *{x.variable}" for x in self.arguments),
            fills="\n        ".join(fills),
            checks=" && ".join(checks + ["check_front_end()"] * self._hears),
            front_end=self._stream_text("example_sound.c") if self._hears else "",
            **self._test_fields("c", c_text.float_text, "{}"),
        )

    @property
    def buffers(self) -> str:
        """Definitions in C of the arrays that a run needs."""
        prefix = self.name.upper()
        ports = (f"{x.c_type} {x.variable}[{prefix}_{x.macro}_SIZE]" for x in self.arguments)
        workspace = f"uint64_t workspace[{prefix}_WORKSPACE_BYTES / 8]"
        return "\n".join(f"static {array};" for array in (*ports, workspace))

    def for_javascript(self, module_bytes: int) -> dict[str, str]:
        """The ES module, its types and the example program."""
        # Memory holds the module's data, which is smaller than the module; then the stack, which
        # grows down; then the buffers.
        sizes = (round_up(x.bytes, 64) for x in self.arguments)
        start = round_up(module_bytes, 64) + _WASM_PAGE
        *addresses, workspace_at = itertools.accumulate(sizes, initial=start)
        shorthands, stream, stream_types = self._shorthands(), "", ""
        end = workspace_at + workspace_bytes(self.program)
        if self.stream:
            decision_at = workspace_at + self.stream.workspace
            frame_at = decision_at + 4 * self.stream.decision_words
            end, array = decision_at + self.stream.state_bytes, self.inputs[0].js_type
            take = self._stream_text(f"stream_{self.stream.kind}.mjs", frame_at=frame_at)
            stream = self._stream_text(
                "stream.mjs", take=take, array=array, decision_at=decision_at
            )
            samples = "Int16Array" if self.stream.port.front_end else "ArrayLike<number>"
            stream_types = self._stream_text("stream.d.mts", samples=samples)
        prediction, prediction_type = meanings.prediction_in_javascript(self.outputs[0])
        return {
            ".mjs": self.filled(
                "net.mjs",
                inputs=_ports_text(self.inputs),
                outputs=_ports_text(self.outputs),
                shorthands="".join(f"export const {x} = {value};\n" for x, value, _ in shorthands),
                addresses=addresses,
                workspace_at=workspace_at,
                pages=ceil_div(end, _WASM_PAGE),
                stream=stream,
                stream_member=", stream: () => newStream(instance.exports, memory, run)"
                if stream
                else "",
                copies="\n    ".join(
                    f"{x.variable}.set(samples[{number}]);" for number, x in enumerate(self.inputs)
                ),
                result=self._result_text(lambda x: f"{x.variable}.slice()"),
                prediction=prediction,
            ),
            ".d.mts": self.filled(
                "net.d.mts",
                stream=stream_types,
                shorthands="".join(f"export const {x}: {type};\n" for x, _, type in shorthands),
                prediction=prediction_type,
                samples=", ".join(f"{x.variable}: ArrayLike<number>" for x in self.inputs),
                result=self._result_text(lambda x: x.js_type),
            ),
            "_example.mjs": self.filled("example.mjs", **self._test_fields("mjs", repr, "[]")),
        }

    @property
    def variables(self) -> str:
        return ", ".join(x.variable for x in self.arguments)

    @property
    def _addresses(self) -> list[str]:
        return [*(x.variable for x in self.arguments), "workspace", "constants"]

    @property
    def _c_parameters(self) -> str:
        return ", ".join(f"{'const ' * x.is_input}{x.c_type} *{x.variable}" for x in self.arguments)

    def header(self) -> str:
        prefix, sizes, names, described = self.name.upper(), [], [], {}
        for x in self.arguments:
            macro = f"{prefix}_{x.macro}"
            sizes.append(f"#define {macro}_SIZE {x.type.size}")
            sizes.append(f"#define {macro}_SHAPE {{{', '.join(map(str, x.type.shape))}}}")
            short = {"INPUT": "COLUMN", "OUTPUT": "CLASS"}.get(x.macro, x.macro)
            names.append(_names_macro(f"{prefix}_{short}_NAMES", x.variable, x.port.labels))
            names.append(meanings.for_header(x, self.name, self.target.is_updatable))
            if x.is_input:
                values = inputs.values_of(x.type)
                source = f"from {self.name}_features" if self._hears else "raw as training saw them"
                described[x.variable] = f"{macro}_SIZE {values}, {source}"
            else:
                values = "bytes" if x.type.is_whole else "floats"
                described[x.variable] = f"room for {macro}_SIZE {values}"
        described["workspace"] = f"{prefix}_WORKSPACE_BYTES bytes, aligned to 8, with any contents"
        width = max(map(len, described))
        return self.filled(
            "net.h",
            stream=self._c_stream(),
            sizes="\n".join(sizes),
            names="".join(names),
            described="\n * ".join(f"{x:{width}}  {meaning}" for x, meaning in described.items()),
            helpers=self._class_helpers(),
            weights=self._c_weights(self.weights) if self.weights else "",
        )

    def _c_weights(self, weights: WeightsFile) -> str:
        text = self.filled("weights.h", **weights.fields)
        if not weights.empty_row:
            return text
        values = wrapped(map(c_text.float_text, weights.empty_row))
        offset, type = weights.constants.size // 4, self.inputs[0].c_type
        return text + self.filled("empty_row.h", values=values, offset=offset, type=type)

    @property
    def has_class(self) -> bool:
        """Whether the scores of a sample come to one class, or to whether it is an anomaly."""
        scores, *others = self.outputs
        is_flat = scores.type.size == scores.type.channels
        return is_flat and not others and self.graph.outputs[0].task != "regression"

    def _class_helpers(self) -> str:
        if not self.has_class:
            return ""
        template = "anomaly.h" if self.graph.outputs[0].task == "anomaly" else "class.h"
        return self.filled(template, type=self.outputs[0].c_type) + self.filled("predict.h")

    @property
    def _hears(self) -> bool:
        return self.graph.inputs[0].front_end is not None

    def _c_stream(self) -> str:
        if not self.stream:
            return ""
        front_end, type = self.stream.port.front_end, self.inputs[0].c_type
        members = (
            f"    uint32_t samples;\n    int16_t frame[{front_end.frame}];\n" if front_end else ""
        )
        push = self._stream_text(f"stream_{self.stream.kind}.h", type=type)
        run = f"{self.name}_run("
        if self.weights:
            members = f"    {self.name}_weights weights;\n{members}"
            run = f"{self.name}_run_with(stream->weights, "
        return self._stream_text("stream.h", type=type, members=members, run=run, push=push)

    def _stream_text(self, template: str, **fields: object) -> str:
        assert self.stream
        return self.filled(template, **self.stream.fields, **fields)

    def _shorthands(self) -> list[tuple[str, str, str]]:
        """The name, value and type of each export that describes an only input or output."""
        found = []
        if len(self.inputs) == 1:
            found.append(("inputType", "inputs[0].type", f'"{inputs.dtype_of(self.graph.input)}"'))
        if front_end := self.graph.inputs[0].front_end:
            found.append(("sampleRate", str(front_end.rate), str(front_end.rate)))
        for kind, labels, ports in (
            ("input", "columns", self.inputs),
            ("output", "classes", self.outputs),
        ):
            if len(ports) == 1:
                found += [
                    (f"{kind}Shape", f"{kind}s[0].shape", f"readonly {list(ports[0].type.shape)}"),
                    (f"{kind}Size", f"{kind}s[0].size", str(ports[0].type.size)),
                    (labels, f"{kind}s[0].labels", "readonly string[]"),
                ]
        return found

    def _result_text(self, text_of: Callable[[Argument], str]) -> str:
        """The outputs in the form that Python gives them, as a JavaScript value or its type."""

        def text(value: Any) -> str:
            if isinstance(value, dict):  # in brackets, "__proto__" is a key like any other
                items = (f"[{json_text(key)}]: {text(item)}" for key, item in value.items())
                return f"{{ {', '.join(items)} }}"
            return (
                f"[{', '.join(map(text, value))}]" if isinstance(value, tuple) else text_of(value)
            )

        return text(nested(self.graph.outputs, self.outputs))

    def _kernel_text(self, kernel: Kernel) -> str:
        name = re.sub(r"[^\w.#-]", "_", layer_name(kernel.launch), flags=re.ASCII)
        comment = f"/* {name}: {kernel.launch.kernel} */"
        return f"{comment}\n{c_text.function_text(kernel.function, [*self._addresses, 'tick'])}"

    def _test_fields(
        self, language: str, literal: Callable[[float], str], brackets: str
    ) -> dict[str, str]:
        """The self-test's parts, in a language with that way to write a float and a list."""

        def part(kind: str, x: Argument, **fields: object) -> str:
            template = f"example_{kind}.{language}"
            return self.filled(
                template, type=x.c_type, variable=x.variable, MACRO=x.macro, **fields
            )

        test = self_test(self.graph)
        fills = (
            part(
                "input",
                x,
                offset=known.offset,
                run=known.run,
                firsts=wrapped(map(str, known.firsts.tolist())),
                steps=wrapped(map(literal, known.steps.tolist())),
            )
            for x, known in zip(self.inputs, test.inputs, strict=True)
        )
        checks = (
            part(
                "output",
                x,
                path="".join(f"[{json_text(key)}]" for key in path),
                checked=known.expected.shape[1],
                stride=known.stride,
                tolerance=literal(known.tolerance),
                expected=",\n".join(
                    wrapped([brackets[0] + ", ".join(map(literal, row)) + brackets[1]])
                    for row in known.expected.tolist()
                ),
            )
            for x, path, known in zip(
                self.outputs, paths(self.graph.outputs), test.outputs, strict=True
            )
        )
        return {
            "starts": ", ".join(map(str, test.starts)),
            "inputs": "".join(fills),
            "outputs": "".join(checks),
        }

    def filled(self, template: str, **fields: object) -> str:
        text = (resources.files("signbit.export") / "templates" / f"{template}.in").read_text()
        return Template(text).substitute(
            fields,
            name=self.name,
            NAME=self.name.upper(),
            target=self.target.name,
            variables=self.variables,
            parameters=self._c_parameters,
            workspace_bytes=workspace_bytes(self.program),
        )


def _ports_text(arguments: Sequence[Argument]) -> str:
    ports = (
        {
            "name": x.port.name,
            "type": inputs.dtype_of(x.type).name,
            "shape": x.type.shape,
            "size": x.type.size,
            "labels": x.port.labels,
            **meanings.for_javascript(x),
        }
        for x in arguments
    )
    return "[\n" + "".join(f"  {json_text(port)},\n" for port in ports) + "]"


def _words_text(data: np.ndarray) -> str:
    words = [f"0x{word:0{2 * data.itemsize}X}u," for word in data.tolist() or [0]]
    rows = (words[at : at + _WORDS_A_LINE] for at in range(0, len(words), _WORDS_A_LINE))
    return "\n".join("    " + " ".join(row) for row in rows)


def _names_macro(macro: str, variable: str, names: tuple[str, ...]) -> str:
    if not names:
        return ""
    lines = "".join(f"    {c_string(name)}, \\\n" for name in names)
    return f"\n/* The names along `{variable}`, in UTF-8. */\n#define {macro} {{ \\\n{lines}}}\n"
