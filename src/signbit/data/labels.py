"""Labels as people type them: some are missing, and one class may be spelt in several ways."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from signbit.data.dataset import Labelled, Samples, Wanted, folded
from signbit.errors import SignbitError, require

# Punctuation that fills a gap, what databases, pandas and R write, and spreadsheets' errors.
_MISSING = re.compile(
    r"[-.?\N{EN DASH}\N{EM DASH}]*|NA|\\N|(?i:#?n/a|n\.a\.|<na>|nan|null)|#NV|#[^a-z]+[!?]|Err:\d+"
)


def labelled(
    x: Samples, texts: Sequence[str], wanted: Wanted, place: Callable[[int], str]
) -> Labelled:
    """Samples with a text each. `place` says where the text of a sample is, for a message."""
    counts = Counter(texts)
    known = {*wanted.classes, "-"} if "+" in counts else {*wanted.classes}
    for text in counts:
        if _MISSING.fullmatch(text.strip()) and text not in known:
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
    if wanted.options.case == "keep":
        return label
    return "".join(filter(str.isprintable, folded(label))).rstrip(".")
