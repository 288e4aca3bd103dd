"""The whole-number front end, against the same steps in float64."""

import numpy as np
import pytest

from signbit.compiler.codegen import targets
from signbit.compiler.kernels.log_mel import band_edges
from signbit.graph.stream import FrontEnd
from signbit.streams.features import features

USUAL = FrontEnd(8000, 256, 160, 20)


def in_floats(front_end, samples):
    size, edges = front_end.frame, band_edges(front_end)
    frames = np.lib.stride_tricks.sliding_window_view(samples, size)[:: front_end.hop]
    spectra = np.abs(np.fft.rfft(frames * np.hanning(size + 1)[:-1]))
    bins = np.arange(spectra.shape[1])
    triangles = [np.interp(bins, edges[at : at + 3], [0, 1, 0]) for at in range(front_end.bands)]
    return (16 * np.log2((triangles @ spectra.T / (size / 8)).clip(1))).clip(0, 255)


def sounds():
    random, time = np.random.default_rng(0), np.arange(4000)
    noise = random.standard_normal(len(time))
    return {
        "faint": 2 * noise,
        "offset": 3000 + 200 * noise,
        "tone": 30000 * np.sin(time) + 500 * noise,
        "clipped": 32767.5 * np.sign(noise) - 0.5,
        "clicks": np.where(time % 1031 == 500, -32768, 0),
        "silence": 0 * time,
    }


@pytest.mark.parametrize(
    "front_end", [USUAL, FrontEnd(16000, 512, 320, 40), FrontEnd(48000, 1024, 960, 8)], ids=str
)
@pytest.mark.parametrize("name", sounds())
def test_bands_are_within_two_decibels_of_floats(front_end, name):
    samples = sounds()[name].astype(np.int16)
    errors = features(front_end, samples[None])[0] - in_floats(front_end, samples)
    assert np.abs(errors).max() < 5


@pytest.mark.parametrize("pattern", [[-32768], [32767, -32768], [32767, 32767, -32768, -32768]])
def test_the_largest_sums_do_not_overflow(pattern):
    samples = np.resize(pattern, 256).astype(np.int16)
    found, exact = features(USUAL, samples[None])[0], in_floats(USUAL, samples)
    # Rounding leaves a floor some 60 dB below the loudest sound.
    assert (np.abs(found - exact) < 5)[exact > 0].all() and found[exact == 0].max() < 100


def test_a_tone_peaks_in_the_band_that_the_mel_scale_gives_it():
    mels = 2595 * np.log10(1 + np.array([8000 / 256, 1250, 4000]) / 700)
    band = round((mels[1] - mels[0]) / (mels[2] - mels[0]) * 21) - 1
    tone = (8000 * np.sin(np.arange(256) * 2 * np.pi * 1250 / 8000)).astype(np.int16)
    assert features(USUAL, tone[None]).argmax() == band


def test_every_vector_width_gives_the_same_bytes(monkeypatch):
    clips = np.stack(list(sounds().values())).astype(np.int16)
    usual = features(USUAL, clips)
    monkeypatch.setenv(targets.OVERRIDE, list(targets.runnable())[-1])
    np.testing.assert_array_equal(features(USUAL, clips), usual)
