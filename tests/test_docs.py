"""The manual's examples run and print what it shows, and it names only what exists."""

import importlib
import inspect
import re
import sys

import pytest
from manual_reader import AS_TYPED, COMMANDS, ROOT, Reader, blocks
from stand_ins import provided

from signbit.data import downloads
from signbit.training.search import families, sizing

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")]
PAGES = {str(page.relative_to(ROOT)): page for page in sorted(PAGES)}
TEXTS = {name: page.read_text("utf-8") for name, page in PAGES.items()}
OPTIONS = {
    name: {option for each in command.params for option in each.opts if option[0] == "-"}
    for name, command in COMMANDS.items()
}


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(downloads, "fetch", provided)
    monkeypatch.setattr(sys, "path", sys.path.copy())  # benchmarks add to it
    # Sizing every family would take half a minute for each budget.
    monkeypatch.setattr(sizing, "families_for", lambda *given: families.families_for(*given)[:1])
    return Reader


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", [name for name in PAGES if any(blocks(TEXTS[name]))])
def test_examples_run_in_order(name, reader, missing):
    following = reader(is_as_typed=PAGES[name] in AS_TYPED)
    following.follow(TEXTS[name])
    if following.lacking:
        missing(" or ".join(following.lacking))


@pytest.mark.parametrize(
    ("markdown", "complaint"),
    [
        ("```py\npass\n```", "no test covers"),
        ("    signbit recipes", "no test covers"),
        ("- In a list:\n\n  ```sh skip\n  true\n  ```", "no test covers"),
        ("```sh\nsignbit recipes --all\n```", "No such option"),
        ("```sh\nsignbit bench --device cuda --all\n```", "No such option"),
        ("```sh\npip install '.[all]'\n```", "all"),
        ("```sh\nfalse\ntrue\n```", "false"),
        ("```text\n1\n```", "no example printed"),
        ("```python\nprint(1, 'a')\n```\n```text figures-vary\n2 b\n```", "the manual shows"),
        ("```python\nprint('a\\nb')\n```\n```text\n...\na\n```", "the manual shows"),
        ("```c file=main.c\nint main;\n```", "no command uses"),
    ],
)
def test_a_wrong_or_untested_example_fails(markdown, complaint, reader):
    with pytest.raises((Exception, pytest.fail.Exception), match=complaint):
        reader().follow(markdown)


@pytest.mark.parametrize("name", PAGES)
def test_commands_within_sentences_exist(name):
    for command, rest in re.findall(r"`signbit ([a-z]+)([^`]*)`", TEXTS[name]):
        assert set(re.findall(r"--[\w-]+", rest)) <= OPTIONS[command], rest


def test_every_option_is_explained():
    explained = set(re.findall(r"--[\w-]+", TEXTS["docs/cli.md"]))
    assert set().union(*OPTIONS.values()) <= explained


def test_the_readme_lists_every_page():
    assert not [x for x in PAGES if x.startswith("docs") and f"]({x})" not in TEXTS["README.md"]]


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    page = PAGES[name]
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", TEXTS[name]):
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
