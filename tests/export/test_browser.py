"""The drawing page, in Chromium with a mouse."""

import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import signbit
from signbit import export

EXAMPLE = Path(__file__).parents[2] / "examples" / "browser"
TURN = np.linspace(0, 2 * np.pi, 17)
STROKES = {
    "0": [np.column_stack([0.5 + 0.33 * np.sin(TURN), 0.5 - 0.5 * np.cos(TURN)])],
    "1": [[(0.55, 0), (0.5, 0.5), (0.45, 1)]],
    "4": [[(0.25, 0), (0.12, 0.55), (0.85, 0.52)], [(0.72, 0), (0.62, 1)]],
    "7": [[(0.1, 0.05), (0.85, 0), (0.4, 1)]],
}
PIXELS = """canvas => [...canvas.getContext("2d").getImageData(0, 0, 28, 28).data]"""


class QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def site(tmp_path_factory, mnist_model):
    folder = tmp_path_factory.mktemp("site")
    for name in ("ready", "bare"):
        shutil.copytree(EXAMPLE, folder / name, ignore=shutil.ignore_patterns("model"))
    export.write(signbit.load(mnist_model), "wasm", folder / "ready" / "model")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietFiles, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def browser(missing):
    path = shutil.which("chromium") or missing("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser, site):
    page, errors = browser.new_page(viewport={"width": 760, "height": 520}), []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(f"{site}/ready/")
    expect(page.locator("#scores li")).to_have_count(10, timeout=30_000)
    yield page
    page.close()
    assert not errors


def draw(page, strokes, corner=(0.15, 0.15), size=0.7):
    """Draw within a square of the pad, leave the button held, and wait for the next frame."""
    pad = page.locator("#pad").bounding_box()
    for stroke in strokes:
        points = (np.array(stroke) * size + corner) * pad["width"] + (pad["x"], pad["y"])
        page.mouse.up()
        page.mouse.move(*points[0])
        page.mouse.down()
        for point in points[1:]:
            page.mouse.move(*point)
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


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


def test_a_missing_model_is_explained(browser, site):
    page = browser.new_page()
    page.goto(f"{site}/bare/")
    expect(page.locator("#status")).to_contain_text("how to export", timeout=30_000)
