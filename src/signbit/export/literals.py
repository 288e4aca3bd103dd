"""Users' names and lists of numbers, as text that is safe in C or JavaScript."""

import json
import re
import textwrap
from collections.abc import Iterable


def wrapped(items: Iterable[str]) -> str:
    return textwrap.indent(textwrap.fill(", ".join(items), 92, break_on_hyphens=False), " " * 8)


def c_string(text: str) -> str:
    """A literal in which only harmless characters stand as themselves."""
    octets = text.encode(errors="backslashreplace")
    escaped = re.sub(rb"[^\w .,:()=+-]", lambda found: b"\\%03o" % found[0][0], octets)
    return f'"{escaped.decode()}"'


def json_text(value: object) -> str:
    # A bundler may inline the module in a page, where "</script>" would end it.
    return json.dumps(value).replace("<", "\\u003c")
