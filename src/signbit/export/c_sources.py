"""A bundle's files in C: the header, the self-test and, for the target "c", the network itself."""

import re
from dataclasses import dataclass, replace

import numpy as np

from signbit.compiler.codegen import Builder, c_text
from signbit.compiler.codegen.ir import pointer
from signbit.compiler.plan.program import Kernel
from signbit.export import meanings
from signbit.export.destination import Contents
from signbit.export.footprint import layer_name
from signbit.export.literals import c_string, wrapped
from signbit.export.machine_code import MachineCode
from signbit.export.sources import Sources
from signbit.export.stream import TABLES
from signbit.export.weights_file import WeightsFile
from signbit.graph import inputs

_WORDS_A_LINE = 8


@dataclass(frozen=True)
class CSources(Sources):
    weights: WeightsFile | None = None  # in an updatable bundle

    def with_weights(self, code: MachineCode) -> "CSources":
        kept = [code.source, self.header()]
        weights = WeightsFile.of(self.graph, self.program.constants, self.target, kept)
        return replace(self, weights=weights)

    def files(self, code: MachineCode) -> Contents:
        """The network, its header and the example program.

        An earlier export's source or object must go, since the new header would misstate its sizes.
        """
        is_source = self.target.is_source
        network = self.name + (".c" if is_source else ".o")
        fields = {"library": network, "self_test": self.self_test(), "buffers": self.buffers}
        return {
            f"{self.name}.c": self.kernels() if is_source else None,
            f"{self.name}.o": None if is_source else code.file,
            f"{self.name}.h": self.header(),
            f"{self.name}_example.c": self.filled("example.c", **fields),
        }

    def kernels(self) -> str:
        """The whole network as C."""
        k = Builder(self.target, "run")
        self.program.call_kernels(k, [k.parameter(pointer) for _ in self._addresses])
        subroutines = map(c_text.function_text, self.program.subroutines)
        kernels = map(self._kernel_text, self.program.kernels)
        parts = [*subroutines, *kernels, c_text.function_text(k.function, self._addresses)]
        if self.stream:
            if self.stream.tables.size:
                table = _words_text(self.stream.tables.view("<u2"))
                parts.append(f"static const uint16_t {TABLES}[] = {{\n{table}\n}};")
            parts += map(c_text.function_text, self.stream.functions)
        functions = "\n\n".join(parts)
        return self.filled(
            "net.c",
            preamble=c_text.preamble(functions),
            functions=functions,
            constants=_words_text(self.program.constants.view("<u4")),
            unchecked=self.filled("unchecked.c") if self.weights else "",
        )

    def self_test(self) -> str:
        """The C function `<name>_self_test`, and those that serve it."""
        fills = (f"{self.name}_fill_{x.variable}({x.variable}, starts[i]);" for x in self.inputs)
        checks = [f"{self.name}_check_{x.variable}({x.variable}, i)" for x in self.outputs]
        if self._hears:
            checks.append(f"{self.name}_check_front_end()")
        return self.filled(
            "self_test.c",
            arrays=", ".join(f"{x.c_type} *{x.variable}" for x in self.arguments),
            fills="\n        ".join(fills),
            checks=" && ".join(checks),
            front_end=self.stream_text("example_sound.c") if self._hears else "",
            **self.test_fields("c", c_text.float_text, "{}"),
        )

    @property
    def buffers(self) -> str:
        """Definitions in C of the arrays that a run needs."""
        prefix = self.name.upper()
        ports = (f"{x.c_type} {x.variable}[{prefix}_{x.macro}_SIZE]" for x in self.arguments)
        workspace = f"uint64_t workspace[{prefix}_WORKSPACE_BYTES / 8]"
        return "\n".join(f"static {array};" for array in (*ports, workspace))

    @property
    def _addresses(self) -> list[str]:
        return [*(x.variable for x in self.arguments), "workspace", "constants"]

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
            stream=self._stream(),
            sizes="\n".join(sizes),
            names="".join(names),
            described="\n * ".join(f"{x:{width}}  {meaning}" for x, meaning in described.items()),
            helpers=self._class_helpers(),
            weights=self._weights(self.weights) if self.weights else "",
        )

    def _weights(self, weights: WeightsFile) -> str:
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
        task = self.graph.outputs[0].task
        has_choice = task == "anomaly" or (task == "classification" and scores.type.size > 1)
        return is_flat and not others and has_choice

    def _class_helpers(self) -> str:
        if not self.has_class:
            return ""
        template = "anomaly.h" if self.graph.outputs[0].task == "anomaly" else "class.h"
        return self.filled(template, type=self.outputs[0].c_type) + self.filled("predict.h")

    @property
    def _hears(self) -> bool:
        return self.graph.inputs[0].front_end is not None

    def _stream(self) -> str:
        if not self.stream:
            return ""
        front_end, type = self.stream.port.front_end, self.inputs[0].c_type
        members = ""
        if front_end:
            members = f"    uint32_t samples;\n    int16_t frame[{front_end.frame}];\n"
        push = self.stream_text(f"stream_{self.stream.kind}.h", type=type)
        run = f"{self.name}_run("
        if self.weights:
            members = f"    {self.name}_weights weights;\n{members}"
            run = f"{self.name}_run_with(stream->weights, "
        return self.stream_text("stream.h", type=type, members=members, run=run, push=push)

    def _kernel_text(self, kernel: Kernel) -> str:
        name = re.sub(r"[^\w.#-]", "_", layer_name(kernel.launch), flags=re.ASCII)
        comment = f"/* {name}: {kernel.launch.kernel} */"
        return f"{comment}\n{c_text.function_text(kernel.function, [*self._addresses, 'tick'])}"


def _words_text(data: np.ndarray) -> str:
    words = [f"0x{word:0{2 * data.itemsize}X}u," for word in data.tolist() or [0]]
    rows = (words[at : at + _WORDS_A_LINE] for at in range(0, len(words), _WORDS_A_LINE))
    return "\n".join("    " + " ".join(row) for row in rows)


def _names_macro(macro: str, variable: str, names: tuple[str, ...]) -> str:
    if not names:
        return ""
    lines = "".join(f"    {c_string(name)}, \\\n" for name in names)
    return f"\n/* The names along `{variable}`, in UTF-8. */\n#define {macro} {{ \\\n{lines}}}\n"
