import numpy as np
import pytest
import torch
from scipy import linalg, ndimage
from toy_data import TINY, blobs

import signbit
from signbit import SignbitError, nn
from signbit.data import Dataset, Split
from signbit.training import train


def photos(count=300, side=16):
    """Noise whose neighbouring pixels and colours are alike, as in photographs."""
    noise = np.random.default_rng(0).normal(size=(count, 3, side, side))
    smooth = ndimage.gaussian_filter(noise, (0, 0.7, 0.7, 0.7), mode="wrap")
    return (128 + 40 * smooth / smooth.std()).clip(0, 255).astype(np.uint8)


def test_the_filter_is_close_to_the_whole_images_zca():
    x, floor = photos(6000, 11), 0.01
    pixels = x.reshape(len(x), -1).astype(float)
    covariance = np.cov(pixels, rowvar=False) + floor * pixels.var() * np.eye(pixels.shape[1])
    zca = (pixels @ linalg.inv(linalg.sqrtm(covariance))).reshape(x.shape)
    ours = nn.Whiten.fit(x, floor)(torch.tensor(x).float()).numpy()
    for channel in range(3):
        assert np.corrcoef(ours[:, channel, 5, 5], zca[:, channel, 5, 5])[0, 1] > 0.96
        assert np.corrcoef(x[:, channel, 5, 5], zca[:, channel, 5, 5])[0, 1] < 0.8


def test_whitened_sums_are_whole_and_exact_even_under_autocast():
    x = torch.tensor(photos())
    whiten = nn.Whiten.fit(x)
    with torch.autocast("cpu", torch.bfloat16):
        single = whiten(x.float())
    assert torch.equal(single.double(), whiten.double()(x.double()).round())


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (4, 3, 2, 9)])
def test_blank_and_tiny_images_whiten(shape):
    x = torch.full(shape, 7.0)
    assert nn.Whiten.fit(x)(x).isfinite().all()


@pytest.mark.parametrize("size", [None, 5])
def test_contrast_equals_its_formula(size):
    def mean(x):
        if size is None:
            return x.mean((1, 2, 3), keepdims=True)
        return ndimage.uniform_filter(x.mean(1, keepdims=True), (1, 1, size, size), mode="nearest")

    x = photos(5).astype(float)
    x[0] = 255
    centred = x - mean(x)
    found = nn.NormalizeContrast(size)(torch.tensor(x))
    np.testing.assert_allclose(found, centred / np.sqrt(mean(centred**2) + 1), atol=1e-9)


@pytest.mark.parametrize(
    ("changes", "least_share"),
    [
        ({"whiten": 1e-3}, 1),
        ({"contrast": "global", "whiten": 0.1}, 0.9),
        ({"contrast": "local"}, 0.9),
    ],
)
def test_a_saved_model_takes_raw_pixels(changes, least_share, tmp_path):
    data = blobs((3, 8, 8))
    result = train(TINY.changed(**changes, epochs=6, crop=0, flip=False), data, tmp_path)
    scores = signbit.load(tmp_path / "model.safetensors")(data.test.x)
    trained = result.net(torch.tensor(data.test.x).float()).detach().numpy()
    assert (
        result.test_accuracy >= 0.9 and changes.keys() <= dict(result.net.named_children()).keys()
    )
    assert np.isclose(scores, trained, atol=1e-4).all(1).mean() >= least_share
    student = TINY.changed(teacher=str(tmp_path), epochs=1)
    assert train(student, data, tmp_path / "student").best.loss > 0


def test_held_out_images_do_not_shape_the_filter(tmp_path):
    x, y = photos(80, 6), np.arange(80) % 2
    other = np.concatenate([x[:60], x[60:] // 64 * 64])
    recipe = TINY.changed(whiten=1e-3, holdout="last", epochs=1)
    nets = [
        train(recipe, Dataset(Split(each, y), None, None, ("a", "b")), tmp_path / str(n)).net
        for n, each in enumerate((x, other))
    ]
    assert torch.equal(nets[0].whiten.weight, nets[1].whiten.weight)


@pytest.mark.parametrize("data", [blobs((2, 9)), blobs(dtype=np.float32)])
def test_other_data_than_pixels_is_refused(data, tmp_path):
    with pytest.raises(SignbitError, match="are for 8-bit images"):
        train(TINY.changed(whiten=1e-3), data, tmp_path)
