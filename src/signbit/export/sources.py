"""What a bundle's files in C and in JavaScript share: they are filled in from `templates/`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib import resources
from string import Template

from signbit.compiler.codegen import Target
from signbit.compiler.plan.program import Program
from signbit.export import interface
from signbit.export.footprint import workspace_bytes
from signbit.export.interface import Argument
from signbit.export.literals import json_text, wrapped
from signbit.export.self_test import self_test
from signbit.export.stream import StreamCode
from signbit.graph import Graph
from signbit.graph.ports import paths


@dataclass(frozen=True)
class Sources:
    """Users' names must pass through `literals` on their way into a template."""

    graph: Graph
    program: Program
    target: Target
    name: str
    stream: StreamCode | None

    @cached_property
    def arguments(self) -> list[Argument]:
        return interface.arguments(self.graph)

    @property
    def inputs(self) -> list[Argument]:
        return self.arguments[: len(self.graph.inputs)]

    @property
    def outputs(self) -> list[Argument]:
        return self.arguments[len(self.graph.inputs) :]

    @property
    def variables(self) -> str:
        return ", ".join(x.variable for x in self.arguments)

    def filled(self, template: str, **fields: object) -> str:
        text = (resources.files("signbit.export") / "templates" / f"{template}.in").read_text()
        return Template(text).substitute(
            fields,
            name=self.name,
            NAME=self.name.upper(),
            target=self.target.name,
            variables=self.variables,
            parameters=", ".join(x.c_parameter for x in self.arguments),
            workspace_bytes=workspace_bytes(self.program),
        )

    def stream_text(self, template: str, **fields: object) -> str:
        assert self.stream
        return self.filled(template, **self.stream.fields, **fields)

    def test_fields(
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
