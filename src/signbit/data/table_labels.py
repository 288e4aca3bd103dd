"""Which of a table's columns hold its labels."""

from collections import Counter
from collections.abc import Sequence

from signbit.data.column_types import is_date, is_identifier
from signbit.data.dataset import Wanted, folded, listed
from signbit.data.labels import FEW_VALUES
from signbit.data.table_file import TableFile
from signbit.errors import SignbitError, require


def label_columns(table: TableFile, wanted: Wanted) -> list[int]:
    """Those that are named, or else the one that a model's inputs leave over."""
    require(
        len(wanted.labels) < 2 or wanted.task in ("", "regression"),
        "only regression takes several columns of labels",
    )
    names = wanted.labels or _trained_on(table, wanted) or _guessed(table, wanted)
    return list(dict.fromkeys(map(table.column, names)))


def _trained_on(table: TableFile, wanted: Wanted) -> Sequence[str]:
    """The columns that held a model's labels in training, if the table has them."""
    usual = [wanted.usual_label] if wanted.usual_label else []
    names = wanted.classes if wanted.task == "regression" else usual
    return names if all(map(table.has, names)) else []


def _guessed(table: TableFile, wanted: Wanted) -> list[str]:
    spare = _spare_columns(table, wanted)
    if "label" in map(folded, spare):
        return ["label"]
    if wanted.task == "anomaly":  # whose data may have no labels
        return _detector_labels(table, spare) if wanted.columns else []
    spare = [name for name in spare if not is_identifier(name)] or spare
    # A wrong guess at classes shows in their names, but any numbers would pass for measurements.
    if wanted.columns and wanted.task == "classification" and len(spare) == 1:
        return spare
    raise _ask_for_labels(table)


def _detector_labels(table: TableFile, spare: list[str]) -> list[str]:
    """The one column with few values, if any. A counter or free text has many."""
    found = {}
    for name in spare:
        if not is_identifier(name):
            counts = Counter(table.cells(table.column(name)))
            if len(counts) <= max(FEW_VALUES, counts.total() / 2):
                found[name] = len(counts)
    # A constant, such as a machine's name, would make every sample an anomaly.
    if len(found) > 1 or 1 in found.values():
        raise _ask_for_labels(table, f", or if it has none, --ignore {listed(list(found))}")
    return list(found)


def _spare_columns(table: TableFile, wanted: Wanted) -> list[str]:
    """The named columns that are neither a model's inputs, nor ignored, nor dates."""
    taken = {*map(folded, wanted.options.ignore), *(folded(each.name) for each in wanted.columns)}
    _, first_row = next(table.body(), (0, table.names))
    cells = zip(table.names, first_row, strict=False)
    return [
        name for name, cell in cells if name and folded(name) not in taken and not is_date(cell)
    ]


def _ask_for_labels(table: TableFile, alternative: str = "") -> SignbitError:
    return SignbitError(
        f"name the column of labels with --label{alternative}. It has {listed(table.names)}"
    )
