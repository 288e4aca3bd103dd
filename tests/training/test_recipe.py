import contextlib
import random

import pytest

from signbit import SignbitError
from signbit.training.recipes import Recipe, names, parse_changes, text_of


def rates(recipe):
    return [recipe.rate_at(epoch) for epoch in range(recipe.epochs)]


@pytest.mark.parametrize(
    ("name", "first", "period"),
    [("mnist-mlp-shift", 6, 20), ("cifar10-convnet-shift", 6, 50), ("svhn-convnet-shift", 7, 20)],
)
def test_the_second_set_halves_its_rate_as_the_paper_does(name, first, period):
    recipe = Recipe.load(name)
    assert rates(recipe) == [2.0 ** -(first + epoch // period) for epoch in range(recipe.epochs)]
    assert recipe.betas == (0.9, 1)


@pytest.mark.parametrize(
    ("name", "samples", "held"),
    [
        ("mnist-mlp", 60_000, 10_000),
        ("cifar10-convnet", 50_000, 5000),
        ("svhn-convnet", 604_388, 6000),
    ],
)
def test_validation_sets_have_the_papers_sizes(name, samples, held):
    for recipe in (Recipe.load(name), Recipe.load(f"{name}-shift")):
        assert round(recipe.validation * samples) == held


def test_fewer_epochs_stretch_the_whole_schedule():
    assert rates(Recipe.load("mnist-mlp", epochs=4)) == pytest.approx([3e-3, 3e-4, 3e-5, 3e-6])
    assert rates(Recipe.load("mnist-mlp-shift", epochs=10)) == [2.0**-n for n in range(6, 16)]


def test_cosine_falls_smoothly_from_rate_to_final_rate():
    recipe = Recipe(schedule="cosine", rate=1.1, final_rate=0.1, epochs=3)
    points = [recipe.rate_at(*when) for when in [(0, 0), (1, 0), (1, 0.5), (2, 1)]]
    assert points == pytest.approx([1.1, 0.85, 0.6, 0.1])


@pytest.mark.parametrize(
    ("assignment", "value"),
    [
        ("rate=1e-2", 0.01),
        (" flip = true ", True),
        ("optimizer=bop", "bop"),
        ('optimizer="bop"', "bop"),
        ("teacher=2027", "2027"),
        ("teacher=C:\\runs\\a=b", "C:\\runs\\a=b"),
        ("dense=[8, 16]", (8, 16)),
        ("dense=8,16", (8, 16)),
        ("dense=8", (8,)),
        ("dense=[]", ()),
    ],
)
def test_changes_read_as_people_type_them(assignment, value):
    changes = parse_changes([assignment])
    assert getattr(Recipe().changed(**changes), *changes) == value


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("epoch=3", "no setting 'epoch'. The nearest name is 'epochs'"),
        ("optimiser=bop", "nearest name is 'optimizer'"),
        ("self=1", "no setting 'self'"),
        ("epochs", "expected key=value"),
        ("epochs=0", "epochs must be a whole number"),
        ("epochs=true", "epochs must be a whole number"),
        ("epochs=2.5", "epochs must be a whole number"),
        ("rate=nan", "rate must be a number"),
        pytest.param("rate=" + "9" * 400, "rate must be a number", id="huge"),
        pytest.param("loss=\udcff", "loss must be one of", id="undecodable"),
        ("rate=true", "rate must be a number"),
        ("rate=fast", "rate must be a number"),
        ("rate=1e-9", "final_rate .* is above rate"),
        ("flip=1", "true or false"),
        ("loss=hinge", "one of 'squared-hinge', 'cross-entropy'"),
        ("dense=8,-1", "dense must be a list"),
        ("betas=0.9", "two numbers"),
        ("betas=0.9,1", "Only shift-adamax's second may be 1"),
        ("label_smoothing=0.1", "needs loss"),
    ],
)
def test_a_bad_change_is_refused_by_name(assignment, message):
    with pytest.raises(SignbitError, match=message):
        Recipe.load("mnist-mlp", **parse_changes([assignment]))


def test_a_file_from_notepad_equals_the_built_in_recipe(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_bytes(text_of("mnist-mlp").replace("\n", "\r\n").encode("utf-8-sig"))
    assert Recipe.load(path) == Recipe.load("mnist-mlp")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"epochs = ", "not valid TOML"),
        (b"dense = " + b"[" * 5000, "not valid TOML"),
        (b"[training]\nepochs = 1", "no setting 'training'"),
        ("epochs = 1".encode("utf-16"), "Save it as UTF-8"),
        (b"#" * 100_000, "too large"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_refused(tmp_path, content, message):
    (tmp_path / "bad.toml").write_bytes(content)
    with pytest.raises(SignbitError, match=message):
        Recipe.load(tmp_path / "bad.toml")


def test_an_unknown_recipe_gets_the_nearest_name():
    with pytest.raises(SignbitError, match="nearest name is 'mnist-mlp'"):
        Recipe.load("mnist_mlp")


def test_a_garbled_file_gives_a_usable_recipe_or_a_refusal(tmp_path):
    draw, path = random.Random(0), tmp_path / "garbled.toml"
    for _ in range(100):
        text = bytearray(text_of(draw.choice(names())).encode())
        for _ in range(2):
            text[draw.randrange(len(text))] = draw.choice(b'0123456789-e.[]{}="\n\xff')
        path.write_bytes(text)
        with contextlib.suppress(SignbitError):
            assert Recipe.load(path).rate_at(0) > 0


@pytest.mark.parametrize("network", [{"stages": (8,)}, {"layers": ("conv 8",)}])
def test_a_detector_has_no_convolution(network):
    with pytest.raises(SignbitError, match="dense layers only"):
        Recipe(task="anomaly", **network)


def test_fine_tuning_takes_adam_for_muon_unless_that_is_asked_for():
    assert Recipe.load("images", start="model").optimizer == "adam"
    assert Recipe.load("images", start="model", optimizer="muon").optimizer == "muon"
