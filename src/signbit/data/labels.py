"""Labels as people type them: some are missing, and one class may be spelt in several ways."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from signbit.data.dataset import Labelled, Samples, Wanted, folded, listed
from signbit.data.decimals import readings
from signbit.errors import SignbitError, require

# Punctuation that fills a gap, what databases, pandas and R write, and spreadsheets' errors.
_MISSING = re.compile(
    r"[-.?\N{EN DASH}\N{EM DASH}]*|NA|\\N|(?i:#?n/a|n\.a\.|<na>|nan|null)|#NV|#[^a-z]+[!?]|Err:\d+"
)
FEW_VALUES = 20  # more distinct whole numbers may be measurements


def is_missing(text: str) -> bool:
    return _MISSING.fullmatch(text.strip()) is not None


def are_measurements(values: np.ndarray, wanted: Wanted, are_vectors: bool) -> bool:
    """Whether labels that are numbers, one a sample, ask for regression. Doubt is refused."""
    if wanted.task:
        return wanted.task == "regression"
    if (values % 1).any():
        return True
    found, counts = np.unique(values, return_counts=True)
    is_numbering = found[0] in (0, 1) and found[-1] - found[0] == len(found) - 1
    if are_vectors:  # a count or an age can also take every value, but not equally often
        is_numbering &= max(5, counts.max() / 1.5) <= counts.min()
    require(
        is_numbering or len(found) <= min(FEW_VALUES, max(10, len(values) // 2)),
        f"its labels are {len(found):,} different whole numbers, from {found[0]:.0f} to "
        f"{found[-1]:.0f}, which could be measurements or classes. "
        "Pass --set task=regression or --set task=classification",
    )
    return False


def measured(part: Labelled) -> Labelled:
    """Samples with their measurements, which may be the names of their classes or folders."""
    if part.is_measured:
        return part
    values = [readings(name).get(".", np.nan) for name in part.classes]
    wrong = [name for name, value in zip(part.classes, values, strict=True) if not is_finite(value)]
    require(not wrong, f"regression needs labels that are numbers, not {listed(wrong)}.")
    return replace(part, y=np.array(values, np.float32)[part.y, None], classes=target_names(1))


def target_names(count: int) -> tuple[str, ...]:
    """For measurements that come with none."""
    return ("y",) if count == 1 else tuple(f"y{number}" for number in range(count))


def is_finite(values: np.ndarray | float) -> np.ndarray:
    """Whether each value is a number that float32 can hold."""
    return np.abs(values) <= np.finfo(np.float32).max


def labelled(
    x: Samples, texts: Sequence[str], wanted: Wanted, place: Callable[[int], str]
) -> Labelled:
    """Samples with a text each. `place` says where the text of a sample is, for a message."""
    counts = Counter(texts)
    known = {*wanted.classes, "-"} if "+" in counts else {*wanted.classes}
    for text in counts:
        if is_missing(text) and text not in known:
            raise SignbitError(
                f"{place(texts.index(text))}: the label is missing ({text!r}). "
                "Name its class or delete the sample"
            )
    # A class takes the spelling that is known already, or else its commonest.
    spellings = {_key(name, wanted): name for name in wanted.classes}
    names, notes = {}, []
    for text, _ in counts.most_common():
        # pandas writes class 1 as 1.0.
        typed = re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", unicodedata.normalize("NFC", text.strip()))
        key = _key(typed, wanted)
        names[text] = name = typed if typed in known else spellings.setdefault(key, typed)
        if name != typed:
            require(
                wanted.options.case or len(set(key)) > 1 or name.strip(".") == typed.strip("."),
                f"{place(texts.index(text))}: {typed!r} and {name!r} may be one class or two. "
                "Pass --case ignore or --case keep",
            )
            notes.append(f"read label {typed!r} as {name!r}")
    return Labelled.of(x, np.array([names[text] for text in texts], object), tuple(notes))


def _key(label: str, wanted: Wanted) -> str:
    """Equal for all the spellings of a class."""
    return label if wanted.options.case == "keep" else plain(label)


def plain(text: str) -> str:
    """A text without its case, spacing, unprintable characters and last full stops."""
    return "".join(filter(str.isprintable, folded(text))).rstrip(".")
