"""What a stream reports, and when."""

import numpy as np
import pytest
from sound_models import as_rows, window_graph

import signbit
from signbit import SignbitError, export
from signbit.graph.stream import FrontEnd, Sliding
from signbit.streams.stream import Stream

FRONT_END = FrontEnd(8000, 256, 160, 20)


def reported(scores, **settings):
    """The letter reported after each window of these scores, or a dot."""
    graph = window_graph((1, 2), Sliding(2, **settings), classes=3, grid=None)
    rows = iter(np.float32(scores))
    stream = Stream(graph, lambda windows: next(rows))
    return "".join("".join(x.label for x in stream.push([0, 0])) or "." for _ in scores)


def leading(letters):
    """Scores by which each letter leads: by 3 if it is a capital, and otherwise by 1."""
    return [np.eye(3)["abc".index(x.lower())] * (3 if x.isupper() else 1) for x in letters]


@pytest.mark.parametrize(
    ("letters", "settings", "expected"),
    [
        ("aaabba", {}, "a..b.a"),
        ("aacaab", {"quiet": (2,)}, "a..a.b"),
        ("aAbABb", {"margin": 2}, ".a..b."),
        ("abbbab", {"pause": 2}, "a..b.."),
        ("aaabaabbb", {"smoothing": 3}, "a......b."),
        ("CCAACCAAAC", {"smoothing": 2, "margin": 2, "quiet": (2,)}, "...a...a.."),
    ],
)
def test_a_class_is_reported_once(letters, settings, expected):
    assert reported(leading(letters), **{"smoothing": 1} | settings) == expected


def test_sound_gives_the_scores_of_its_clips_however_it_is_divided():
    model = signbit.Model(window_graph((20, 6), Sliding(2), FRONT_END))
    random = np.random.default_rng(0)
    sound = random.integers(-3000, 3000, 4000, np.int16)
    reports = model.stream().push(sound)
    (length,) = model.input_shape
    ends = range(320, 4001, 320)
    clips = [np.pad(sound, (length, 0))[end : end + length] for end in ends]
    np.testing.assert_array_equal([each.scores for each in reports], model(clips))
    assert reports[-1].seconds == (ends[-1] - length // 2) / 8000

    stream, pieces = model.stream(), np.split(sound, np.sort(random.integers(4000, size=60)))
    assert as_rows(x for piece in pieces for x in stream.push(piece)) == as_rows(reports)


def test_a_series_is_scored_once_its_window_is_full():
    model = signbit.Model(window_graph((3, 8), None, grid=None)).with_sliding(stride=3)
    steps = np.random.default_rng(0).integers(9, size=(15, 3))
    reports = model.stream().push(steps)
    assert [each.position for each in reports] == [4, 7, 10]
    windows = [steps[start : start + 8].T for start in (0, 3, 6)]
    np.testing.assert_array_equal([each.scores for each in reports], model(windows))


def test_a_series_first_report_has_its_windows_own_scores():
    model = signbit.Model(window_graph((3, 8), None, grid=None)).with_sliding(stride=3, smoothing=4)
    steps = np.random.default_rng(0).integers(9, size=(8, 3))
    (report,) = model.stream().push(steps)
    np.testing.assert_allclose(report.scores, model([steps.T])[0], rtol=1e-6)


def test_bad_samples_are_refused_and_leave_the_stream_as_it_was():
    model = signbit.Model(window_graph((20, 6), Sliding(2), FRONT_END))
    stream, sound = model.stream(), np.arange(700)
    for samples, message in [
        (sound / 1000, r"\* 32767"),
        (sound * 100, "32,767"),
        (sound.astype(np.uint8), "32,767"),
        (sound.reshape(-1, 2), "one channel"),
    ]:
        with pytest.raises(SignbitError, match=message):
            stream.push(samples)
    assert as_rows(stream.push(sound)) == as_rows(model.stream().push(sound))


def test_settings_are_checked_and_saved(tmp_path):
    plain = signbit.Model(window_graph((20, 6), None))
    with pytest.raises(SignbitError, match="no sliding window"):
        plain.stream()
    with pytest.raises(SignbitError, match="by its length at most"):
        plain.with_sliding(stride=7)
    with pytest.raises(SignbitError, match="type int"):
        plain.with_sliding(stride=6 / 2)
    assert plain.with_sliding(quiet=[0]).inputs == plain.inputs
    with pytest.raises(SignbitError, match="bands must be 8 to 40"):
        FrontEnd(8000, 256, 160, 200)
    model = signbit.Model(window_graph((20, 6), Sliding(2), FRONT_END)).with_sliding(margin=3)
    for target in "safetensors", "onnx":
        (path,) = export.write(model, target, tmp_path).files
        assert signbit.load(path).graph.inputs == model.graph.inputs
