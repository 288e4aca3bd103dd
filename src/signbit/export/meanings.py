"""What a bundle says of a table's columns, and of what the scores are for."""

from signbit.columns import Column
from signbit.compiler.codegen import c_text
from signbit.export.interface import Argument
from signbit.export.literals import c_string, wrapped
from signbit.graph import Input, Output
from signbit.graph.ports import THRESHOLD


def for_header(x: Argument, name: str, is_updatable: bool) -> str:
    """Comments and macros, if the port needs any."""
    prefix = name.upper()
    match x.port:
        case Input(table=table) if table and is_updatable:  # the empty row comes with the weights
            return _row(x.variable, table, f"with {name}_empty_row")
        case Input(table=table) if table:
            macro = f"{prefix}_EMPTY_ROW"
            values = wrapped(map(c_text.float_text, empty_row(table))).replace("\n", " \\\n")
            definition = f"#define {macro} {{ \\\n{values} \\\n}}\n"
            return _row(x.variable, table, f"as {macro}") + definition
        case Output(task="regression"):
            return (
                f"\n/* `{x.variable}` gets each target's value, in the training data's units. */\n"
            )
        case Output(task="anomaly", false_alarms=rate):
            return (
                f"\n/* A sample is an anomaly if {x.variable}[0] is above this. It was set so that "
                f"{rate or 0:.2%} of normal\n * samples would be. */\n"
                f"#define {prefix}_THRESHOLD {c_text.float_text(THRESHOLD)}\n"
            )
    return ""


def for_javascript(x: Argument) -> dict[str, object]:
    """The same, as further properties of the port."""
    match x.port:
        case Input(table=table) if table:
            return {"emptyRow": empty_row(table)}
        case Output(task="anomaly"):
            return {"threshold": THRESHOLD}
    return {}


def prediction_in_javascript(x: Argument) -> tuple[str, str]:
    """The expression that `predict` returns, and its type."""
    match x.port:
        case Output(task="regression"):
            return f"{x.variable}.slice()", x.js_type
        case Output(task="anomaly"):
            return f"{x.variable}[0] > outputs[0].threshold", "boolean"
        case Output() if x.type.size == 1:  # one score leaves no class to choose
            return "undefined", "undefined"
    best = "(best, score, i, all) => (score > all[best] ? i : best)"
    return f"{x.variable}.reduce({best}, 0)", "number"


def _row(variable: str, table: tuple[Column, ...], how: str) -> str:
    lines, at = [], 0
    for column in table:
        name = c_string(column.name)
        for index, category in enumerate(column.categories, at):
            lines.append(f"{variable}[{index}] = 1 if {name} is {c_string(category)}")
        if not column.categories:
            flag = f", and {variable}[{at + 1}] = 0" if column.has_gaps else ""
            lines.append(f"{variable}[{at}] = {name}{flag}")
        at += len(column.inputs)
    steps = "".join(f" *     {line}\n" for line in lines)
    return (
        f"\n/* To pass a table's row, start `{variable}` {how}, where every cell is missing."
        f"\n * Then, for the cells that you have, set:\n *\n{steps} */\n"
    )


def empty_row(table: tuple[Column, ...]) -> list[float]:
    """The inputs of a row whose cells are all missing."""
    return [value for column in table for value in column.blank]
