"""The manual's examples run, and its links lead somewhere, and public names are explained."""

import importlib
import inspect
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), names)
    assert len(names) > 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@pytest.mark.parametrize(
    "name",
    ["", ".data", ".export", ".graph", ".models", ".nn", ".onnx", ".optim", ".training"],
)
def test_public_names_have_docstrings(name):
    module = importlib.import_module("signbit" + name)
    for item in (getattr(module, public) for public in module.__all__):
        members = vars(item) if inspect.isclass(item) else {}
        for each in [item, *(value for key, value in members.items() if key[0] != "_")]:
            if callable(each) or isinstance(each, property | classmethod):
                # A dataclass with no docstring gets its signature as one.
                signature = f"{getattr(each, '__name__', '')}("
                assert each.__doc__ and not each.__doc__.startswith(signature), each
