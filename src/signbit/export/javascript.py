"""A WebAssembly bundle's files: the module, its loader and types, and the example program."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from signbit.export import meanings
from signbit.export.destination import Contents
from signbit.export.footprint import workspace_bytes
from signbit.export.interface import Argument
from signbit.export.literals import json_text
from signbit.export.machine_code import MachineCode
from signbit.export.sources import Sources
from signbit.graph import inputs
from signbit.graph.ports import nested
from signbit.sizes import ceil_div, round_up

_PAGE = 2**16  # also the size of the stack
_STREAM_MEMBER = ", stream: () => newStream(instance.exports, memory, run)"


class JavaScriptSources(Sources):
    def files(self, code: MachineCode) -> Contents:
        example = self.filled("example.mjs", **self.test_fields("mjs", repr, "[]"))
        return {
            f"{self.name}.wasm": code.file,
            f"{self.name}.mjs": self._loader(len(code.file)),
            f"{self.name}.d.mts": self._types(),
            f"{self.name}_example.mjs": example,
        }

    def _loader(self, module_bytes: int) -> str:
        # Memory holds the module's data, which is smaller than the module; then the stack, which
        # grows down; then the buffers.
        sizes = (round_up(x.bytes, 64) for x in self.arguments)
        start = round_up(module_bytes, 64) + _PAGE
        *addresses, workspace_at = itertools.accumulate(sizes, initial=start)
        end, stream = workspace_at + workspace_bytes(self.program), ""
        if self.stream:
            decision_at = workspace_at + self.stream.workspace
            frame_at = decision_at + 4 * self.stream.decision_words
            end, array = decision_at + self.stream.state_bytes, self.inputs[0].js_type
            take = self.stream_text(f"stream_{self.stream.kind}.mjs", frame_at=frame_at)
            stream = self.stream_text("stream.mjs", take=take, array=array, decision_at=decision_at)
        copies = (f"{x.variable}.set(samples[{number}]);" for number, x in enumerate(self.inputs))
        shorthands = (f"export const {x} = {value};\n" for x, value, _ in self._shorthands())
        return self.filled(
            "net.mjs",
            inputs=_ports_text(self.inputs),
            outputs=_ports_text(self.outputs),
            shorthands="".join(shorthands),
            addresses=addresses,
            workspace_at=workspace_at,
            pages=ceil_div(end, _PAGE),
            stream=stream,
            stream_member=_STREAM_MEMBER if stream else "",
            copies="\n    ".join(copies),
            result=self._result_text(lambda x: f"{x.variable}.slice()"),
            prediction=meanings.prediction_in_javascript(self.outputs[0])[0],
        )

    def _types(self) -> str:
        samples = "Int16Array" if self.graph.inputs[0].front_end else "ArrayLike<number>"
        return self.filled(
            "net.d.mts",
            stream=self.stream_text("stream.d.mts", samples=samples) if self.stream else "",
            shorthands="".join(f"export const {x}: {type};\n" for x, _, type in self._shorthands()),
            prediction=meanings.prediction_in_javascript(self.outputs[0])[1],
            samples=", ".join(f"{x.variable}: ArrayLike<number>" for x in self.inputs),
            result=self._result_text(lambda x: x.js_type),
        )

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
            if isinstance(value, tuple):
                return f"[{', '.join(map(text, value))}]"
            return text_of(value)

        return text(nested(self.graph.outputs, self.outputs))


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
