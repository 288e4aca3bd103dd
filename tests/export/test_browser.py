"""The drawing page, in Chromium with a mouse and by touch."""

import os
import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from device_graphs import chain
from playwright.sync_api import expect, sync_playwright

import signbit
from signbit import export
from signbit.graph import BYTE, ops

EXAMPLE = Path(__file__).parents[2] / "examples" / "browser"
TURN = np.linspace(0, 2 * np.pi, 17)
STROKES = {
    "0": [np.column_stack([0.5 + 0.33 * np.sin(TURN), 0.5 - 0.5 * np.cos(TURN)])],
    "1": [[(0.55, 0), (0.5, 0.5), (0.45, 1)]],
    "4": [[(0.25, 0), (0.12, 0.55), (0.85, 0.52)], [(0.72, 0), (0.62, 1)]],
    "7": [[(0.1, 0.05), (0.85, 0), (0.4, 1)]],
}
PHONE = {"has_touch": True, "is_mobile": True}
PIXELS = """canvas => [...canvas.getContext("2d").getImageData(0, 0, 28, 28).data]"""

expect.set_options(timeout=30_000)


class QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def site(tmp_path):
    """The address of a copy of the page, which has no model yet."""
    shutil.copytree(EXAMPLE, tmp_path, ignore=shutil.ignore_patterns("model"), dirs_exist_ok=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietFiles, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def digits(tmp_path_factory, mnist_model):
    """A folder with the exported model."""
    folder = tmp_path_factory.mktemp("model")
    export.write(signbit.load(mnist_model), "wasm", folder)
    return folder


@pytest.fixture(scope="module")
def browser(missing):
    path = shutil.which("chromium") or missing("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser, site):
    """Open the page in a window of a size."""
    pages = []

    def opened(width=760, height=520, address=site, **device):
        pages.append(browser.new_page(viewport={"width": width, "height": height}, **device))
        pages[-1].goto(address)
        return pages[-1]

    yield opened
    for page in pages:
        page.close()


@pytest.fixture
def ready(visit, digits, tmp_path):
    """Open the page with the digits' model, and require that no script fails."""
    shutil.copytree(digits, tmp_path / "model")
    errors = []

    def opened(*size, **device):
        page = visit(*size, **device)
        page.on("pageerror", lambda error: errors.append(error))
        expect(page.locator("#scores li")).to_have_count(10)
        return page

    yield opened
    assert not errors


@pytest.fixture
def page(ready):
    return ready()


def on_pad(page, stroke, corner=(0.15, 0.15), size=0.7):
    pad = page.locator("#pad").bounding_box()
    return (np.array(stroke) * size + corner) * pad["width"] + (pad["x"], pad["y"])


def next_frame(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def swipe(page, stroke):
    """Draw one stroke with a finger, at a speed that a phone takes for a fling."""
    screen, (first, *others) = page.context.new_cdp_session(page), on_pad(page, stroke)
    events = [("touchStart", [first]), *(("touchMove", [x]) for x in others), ("touchEnd", [])]
    start = page.evaluate("Date.now() / 1000")
    for number, (kind, points) in enumerate(events):
        touches = [{"x": x, "y": y} for x, y in points]
        event = {"type": kind, "touchPoints": touches, "timestamp": start + 0.008 * number}
        screen.send("Input.dispatchTouchEvent", event)
    next_frame(page)


def draw(page, strokes, corner=(0.15, 0.15), size=0.7):
    """Draw within a square of the pad, leave the button held, and wait for the next frame."""
    for stroke in strokes:
        points = on_pad(page, stroke, corner, size)
        page.mouse.up()
        page.mouse.move(*points[0])
        page.mouse.down()
        for point in points[1:]:
            page.mouse.move(*point)
    next_frame(page)


def seen(page):
    return np.uint8(page.locator("#seen").evaluate(PIXELS)[::4]).reshape(28, 28)


def test_digits_are_scored_while_they_are_drawn(page, mnist_model):
    model = signbit.load(mnist_model)
    for digit, strokes in STROKES.items():
        draw(page, strokes)
        assert page.inner_text("#label") == digit
        assert re.fullmatch(r"[1-9]\d* µs", page.inner_text("#time"))
        shown = np.float32(page.locator(".value").all_inner_texts())
        np.testing.assert_allclose(shown, model(seen(page)[None, None])[0], atol=0.0051)
        page.mouse.up()
        page.click("#clear")
        expect(page.locator("#label")).to_have_text("\N{EN DASH}")
        assert not seen(page).any()


def test_a_small_drawing_in_a_corner_is_scaled_and_centred_as_mnist_is(page):
    draw(page, STROKES["7"], corner=(0.7, 0.05), size=0.2)
    ink = seen(page).astype(float)
    assert page.inner_text("#label") == "7"
    assert 19 <= (ink > 64).any(axis=1).sum() <= 21
    centre = [np.average(np.arange(28), weights=ink.sum(axis=axis)) for axis in (0, 1)]
    np.testing.assert_allclose(centre, 14, atol=0.5)


def test_a_single_dot_is_scored(page):
    draw(page, [[(0.5, 0.5)]])
    assert seen(page).any() and page.inner_text("#label").isdigit()


@pytest.mark.parametrize(
    "size", [(320, 454), (375, 553), (568, 320), (667, 280), (844, 390), (768, 1024), (1280, 720)]
)
def test_the_pad_clear_and_the_answer_are_in_view_together(ready, size):
    page = ready(*size, **PHONE)
    swipe(page, STROKES["7"][0])
    assert page.inner_text("#label") == "7"
    for name in ("#pad", "#clear", "#label"):
        box = page.locator(name).bounding_box()
        assert 0 <= box["x"] <= size[0] - box["width"] and 0 <= box["y"] <= size[1] - box["height"]
    assert page.locator("#pad").bounding_box()["width"] >= 0.7 * min(*size, 500)
    assert page.evaluate("document.documentElement.scrollWidth") == size[0]


def test_clear_takes_a_tap_right_after_a_quick_stroke(ready):
    page = ready(375, 553, **PHONE)
    button = page.locator("#clear").bounding_box()
    swipe(page, np.linspace((0.1, 0), (0.9, 1), 6))
    page.touchscreen.tap(button["x"] + 20, button["y"] + 20)
    expect(page.locator("#label")).to_have_text("\N{EN DASH}")


def test_selected_text_does_not_break_off_a_stroke(page):
    draw(page, STROKES["0"])
    whole = seen(page)
    page.mouse.up()
    page.click("#clear")
    page.evaluate("getSelection().selectAllChildren(document.body)")
    draw(page, STROKES["0"])
    np.testing.assert_array_equal(seen(page), whole)


def test_ink_outside_the_pad_is_ignored(page):
    draw(page, [[(0.5, 0.25), (1, 0.25)], [(0.5, 0.75), (1, 0.75)]], (0, 0), 1)
    inside = seen(page)
    page.mouse.up()
    page.click("#clear")
    draw(page, [[(0.5, 0.25), (1.8, 0.25), (1.5, 1.2), (1.5, 0.75), (0.5, 0.75)]], (0, 0), 1)
    assert np.abs(seen(page).astype(int) - inside).mean() < 1  # edges are smoothed by direction


def test_a_reload_runs_a_new_export(ready, tmp_path):
    for path in (tmp_path / "model").iterdir():
        os.utime(path, (1e9, 1e9))  # a browser keeps an old file for longer
    page, graph = ready(), three_classes()
    export.write(graph, "wasm", tmp_path / "model")
    page.reload()
    expect(page.locator("#scores li")).to_have_count(3)
    draw(page, STROKES["7"])
    shown = np.float32(page.locator(".value").all_inner_texts())
    np.testing.assert_array_equal(shown, signbit.Model(graph)(seen(page)[None, None])[0])


def three_classes():
    weights = np.random.default_rng(0).random((3, 784, 1, 1)) < 0.5
    return chain((1, 28, 28), ops.Reshape((784,)), ops.Conv(weights), grid=BYTE)


def test_long_class_names_are_readable(visit, tmp_path):
    names = ("T-shirt/top", "<b>Ankle boot</b> with a very long description", "x" * 60)
    export.write(three_classes().labelled(names), "wasm", tmp_path / "model")
    page = visit(375, 553, **PHONE)
    expect(page.locator(".name")).to_have_text(names)
    swipe(page, STROKES["7"][0])
    for row in page.locator("#scores li").all():
        name, bar = (row.locator(part).bounding_box() for part in (".name", ".bar"))
        assert name["x"] + name["width"] <= bar["x"]
        assert row.locator(".name").evaluate("name => name.scrollWidth <= name.clientWidth")
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def assert_explains(page, cause, command):
    expect(page.get_by_role("alert")).to_contain_text(cause)
    assert page.inner_text("#command").startswith(command)
    assert page.locator("#pad").is_hidden() and page.locator("#status").is_hidden()


def test_a_page_opened_as_a_file_says_how_to_serve_it(visit):
    page = visit(address=(EXAMPLE / "index.html").as_uri())
    assert_explains(page, "opened as a file", "python -m http.server")


def test_a_missing_model_is_explained(visit):
    assert_explains(visit(), "no model", "signbit export")


@pytest.mark.parametrize(
    ("shape", "grid", "cause"),
    [
        ((3, 32, 32), BYTE, "takes uint8 samples of shape (3, 32, 32)"),
        ((4, 14, 14), BYTE, "takes uint8 samples of shape (4, 14, 14)"),
        ((1, 28, 28), None, "takes float32 samples"),
    ],
)
def test_a_model_of_other_samples_is_explained(visit, tmp_path, shape, grid, cause):
    export.write(chain(shape, ops.Clamp(0.0), grid=grid), "wasm", tmp_path / "model")
    assert_explains(visit(), cause, "signbit export")
