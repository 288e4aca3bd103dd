"""A bundle's text files, filled in from `templates/`. Users' names are escaped on the way in."""

import json
import re
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import resources
from string import Template

from signbit.compiler.codegen import Target, c_text
from signbit.compiler.plan.program import Kernel, Program
from signbit.export.footprint import layer_name, workspace_bytes
from signbit.export.self_test import SelfTest, self_test
from signbit.graph import Graph, inputs
from signbit.sizes import ceil_div, round_up

_PARAMETERS = (
    c_text.Pointer("input", is_const=True),
    c_text.Pointer("scores"),
    c_text.Pointer("workspace"),
    c_text.Pointer("constants", is_const=True),
)
_WORDS_A_LINE = 8
_WASM_PAGE = 2**16  # also the size of the stack


@dataclass(frozen=True)
class Sources:
    """The texts of one bundle, by what follows its name in their files' names."""

    graph: Graph
    program: Program
    target: Target
    name: str

    def kernels(self) -> str:
        """The whole network as C."""
        functions = "\n\n".join(map(_kernel_text, self.program.kernels))
        words = [f"0x{word:08X}u," for word in self.program.constants.view("<u4").tolist() or [0]]
        rows = (words[at : at + _WORDS_A_LINE] for at in range(0, len(words), _WORDS_A_LINE))
        return self._filled(
            "net.c",
            preamble=c_text.preamble(functions),
            functions=functions,
            constants="\n".join("    " + " ".join(row) for row in rows),
            calls="\n".join(
                f"    {kernel.function.name}(input, scores, workspace, all_constants);"
                for kernel in self.program.kernels
            ),
        )

    def for_c(self) -> dict[str, str]:
        """The header and the example program."""
        test, prefix = self_test(self.graph), self.name.upper()
        names = [
            _names_macro(f"{prefix}_CLASS_NAMES", "score", self.graph.classes),
            _names_macro(f"{prefix}_COLUMN_NAMES", "input value", self.graph.columns),
        ]
        return {
            ".h": self._filled("net.h", names="".join(names)),
            "_example.c": self._filled(
                "example.c",
                library=self.name + (".o" if self.target.triple else ".c"),
                checked=test.expected.shape[1],
                **_test_fields(test, c_text.float_text, "{}"),
            ),
        }

    def for_javascript(self, module_bytes: int) -> dict[str, str]:
        """The ES module, its types and the example program."""
        # Memory holds the module's data, which is smaller than the module; then the stack, which
        # grows down; then the buffers.
        input_at = round_up(module_bytes, 64) + _WASM_PAGE
        scores_at = input_at + round_up(4 * self.graph.input.size, 64)
        workspace_at = scores_at + round_up(4 * self.graph.output.size, 64)
        takes_bytes, test = self.graph.input.is_whole, self_test(self.graph)
        return {
            ".mjs": self._filled(
                "net.mjs",
                array="Uint8Array" if takes_bytes else "Float32Array",
                input_shape=list(self.graph.input.shape),
                output_shape=list(self.graph.output.shape),
                classes=_json(self.graph.classes),
                columns=_json(self.graph.columns),
                input_at=input_at,
                scores_at=scores_at,
                workspace_at=workspace_at,
                pages=ceil_div(workspace_at + workspace_bytes(self.program), _WASM_PAGE),
                is_valid="value === (value & 255)"
                if takes_bytes
                else 'typeof value === "number" && Number.isFinite(Math.fround(value))',
            ),
            ".d.mts": self._filled("net.d.mts"),
            "_example.mjs": self._filled("example.mjs", **_test_fields(test, repr, "[]")),
        }

    def _filled(self, template: str, **fields: object) -> str:
        input, output = self.graph.input, self.graph.output
        text = (resources.files("signbit.export") / "templates" / f"{template}.in").read_text()
        return Template(text).substitute(
            fields,
            name=self.name,
            NAME=self.name.upper(),
            target=self.target.name,
            input_type="uint8_t" if input.is_whole else "float",
            input_dtype=inputs.dtype_of(input).name,
            input_values="whole numbers from 0 to 255" if input.is_whole else "finite numbers",
            input_size=input.size,
            input_axes=", ".join(map(str, input.shape)),
            output_size=output.size,
            output_axes=", ".join(map(str, output.shape)),
            workspace_bytes=workspace_bytes(self.program),
        )


def _kernel_text(kernel: Kernel) -> str:
    name = re.sub(r"[^\w.#-]", "_", layer_name(kernel.launch), flags=re.ASCII)
    comment = f"/* {name}: {kernel.launch.kernel} */"
    return f"{comment}\n{c_text.function_text(kernel.function, _PARAMETERS)}"


def _test_fields(test: SelfTest, literal: Callable[[float], str], brackets: str) -> dict[str, str]:
    """The self-test's numbers, in a language with that way to write a float and a list."""
    rows = (", ".join(map(literal, row)) for row in test.expected.tolist())
    return {
        "starts": ", ".join(map(str, test.starts)),
        "stride": str(test.stride),
        "expected": ",\n".join(_wrapped([brackets[0] + row + brackets[1]]) for row in rows),
        "tolerance": literal(test.tolerance),
        "run": str(test.inputs.run),
        "firsts": _wrapped(map(str, test.inputs.firsts.tolist())),
        "steps": _wrapped(map(literal, test.inputs.steps.tolist())),
    }


def _wrapped(items: Iterable[str]) -> str:
    return textwrap.indent(textwrap.fill(", ".join(items), 96, break_on_hyphens=False), "    ")


def _names_macro(macro: str, what: str, names: tuple[str, ...]) -> str:
    if not names:
        return ""
    lines = "".join(f"    {_c_string(name)}, \\\n" for name in names)
    return f"\n/* The name of each {what}, in UTF-8. */\n#define {macro} {{ \\\n{lines}}}\n"


def _c_string(text: str) -> str:
    """A literal in which only harmless characters stand as themselves."""
    octets = text.encode(errors="backslashreplace")
    escaped = re.sub(rb"[^\w .,:()+-]", lambda found: b"\\%03o" % found[0][0], octets)
    return f'"{escaped.decode()}"'


def _json(names: tuple[str, ...]) -> str:
    # A bundler may inline the module in a page, where "</script>" would end it.
    return json.dumps(names).replace("<", "\\u003c")
