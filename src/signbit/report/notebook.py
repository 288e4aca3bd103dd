"""A model's summary as HTML, which is how a notebook shows a `Model`."""

from collections.abc import Iterable
from html import escape

from signbit.api import Model
from signbit.data.dataset import listed
from signbit.report.summary import LayerSummary, Total, summarize

_HEADERS = ("layer", "op", "kernel", "operands", "exact", "weight bits", "mult-adds")


def as_html(model: Model) -> str:
    """Its ports, its classes, and a row for each op."""
    summary = summarize(model.graph, model.kernels())
    lines = [
        f"{side} {port.name!r}: {port.dtype} {'x'.join(map(str, port.shape))}"
        for side, ports in (("input", summary.inputs), ("output", summary.outputs))
        for port in ports
    ]
    lines += [f"labels: {listed(summary.classes)}"] if summary.classes else []
    rows = [(x.name, x.op, x.kernel, x.operands or "", *_figures(x)) for x in summary.layers]
    rows.append(("total", "", "", "", *_figures(summary.total)))
    head, body = _cells("th", _HEADERS), "".join(f"<tr>{_cells('td', row)}</tr>" for row in rows)
    # Notebooks typeset what lies between dollar signs, except in these classes.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore">{_cells("div", lines)}'
        f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>"
    )


def _figures(row: LayerSummary | Total) -> list[str]:
    counts = row.weight_bits, row.multiply_adds
    return ["yes" if row.exact else "no", *(f"{count:,}" if count else "" for count in counts)]


def _cells(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)
