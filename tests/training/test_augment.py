import numpy as np
import pytest
import torch

from signbit import SignbitError
from signbit.training import augment
from signbit.training.recipes import Recipe


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def copies(*shape, count=200):
    sample = torch.randperm(int(np.prod(shape))).view(shape).to(torch.uint8)
    return sample, sample.expand(count, *shape).contiguous()


@pytest.mark.parametrize("shape", [(2, 5, 7), (3, 9)])
def test_crop_gives_every_window_of_the_padded_sample_and_nothing_else(shape):
    sample, batch = copies(*shape)
    padded = np.pad(sample.numpy(), [(0, 0)] + [(2, 2)] * (len(shape) - 1), mode="edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, shape).reshape(-1, *shape)
    assert {x.tobytes() for x in augment.crop(batch, 2).numpy()} == {w.tobytes() for w in windows}


def test_flip_mirrors_about_half_of_the_samples():
    sample, batch = copies(2, 5, 7)
    flipped = augment.flip(batch).numpy()
    mirrored = sum(np.array_equal(x, sample.numpy()[..., ::-1]) for x in flipped)
    assert mirrored + sum(np.array_equal(x, sample) for x in flipped) == 200
    assert 70 < mirrored < 130


def test_amplify_scales_each_channel_about_its_mean():
    batch = torch.tensor([[9.0, 11.0], [-102.0, -98.0]]).expand(200, 2, 2)
    amplified = augment.amplify(batch, 0.25)
    gains = amplified.diff() / batch.diff()
    assert torch.allclose(amplified.mean(2), batch.mean(2))
    assert 0.749 < gains.min() < 0.8 and 1.2 < gains.max() < 1.251
    assert (gains[:, 0] != gains[:, 1]).all()
    pixels = augment.amplify(torch.tensor([0, 255], dtype=torch.uint8).expand(50, 1, 2), 0.25)
    assert pixels[..., 0].max() <= 32 and pixels[..., 1].min() >= 223


def test_erase_fills_one_box_with_the_mean():
    batch = torch.rand(100, 1, 8, 8)
    for before, after in zip(batch, augment.erase(batch, 3), strict=True):
        changed = (before != after)[0]
        height, width = changed.any(1).sum(), changed.any(0).sum()
        assert changed.sum() == height * width and {int(height), int(width)} <= {2, 3}
        assert torch.allclose(after[0][changed], before.mean())


def test_warp_turns_a_wide_image_without_stretching_it():
    batch = torch.zeros(100, 1, 21, 41, dtype=torch.uint8)
    batch[:, 0, 10, 28] = 255
    warped = augment.warp(batch, 90, 0)
    rows, columns = np.divmod(warped.flatten(1).argmax(1).numpy(), 41)
    assert warped.dtype == torch.uint8
    assert np.hypot(rows - 10, columns - 20) == pytest.approx(8, abs=0.8)
    assert rows.min() <= 3 and rows.max() >= 17


def test_a_table_cannot_be_cropped():
    with pytest.raises(SignbitError, match="crop needs images or series"):
        augment.check_augmentation(Recipe(crop=1), (13,))
