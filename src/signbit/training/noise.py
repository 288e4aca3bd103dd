"""Made-up sounds that are no words: hiss, rumble, hum, beeps, howls, knocks and clatter."""

import numpy as np

_KNOTS = 12  # at most, in a random curve over frequency or time


def made_up_noise(count: int, length: int, rate: int, random: np.random.Generator) -> np.ndarray:
    """Clips of float32 with a power of 1. The first third are steady."""
    clips = np.empty((count, length), np.float32)
    for index in range(count):
        is_steady = index < count // 3
        source = _tone(length, rate, random) if random.random() < 0.4 else None
        clip = _coloured(random.standard_normal(length) if source is None else source, random)
        clip *= 1 if is_steady else _envelope(length, rate, random)
        clips[index] = clip / max(clip.std(), 1e-9)
    return clips


def _tone(length: int, rate: int, random: np.random.Generator) -> np.ndarray:
    """A pitch that holds or wanders, with or without harmonics."""
    octaves = random.uniform(0, 5.5) + random.choice([0, 0.1, 0.3]) * _curve(length, random)
    phase = np.cumsum(2 * np.pi * 50 * 2**octaves / rate)
    harmonics = np.arange(1, random.choice([2, 5, 12, 20]))
    audible = harmonics[(harmonics == 1) | (harmonics * 50 * 2 ** octaves.max() < rate / 2)]
    return np.sin(np.outer(audible, phase)).sum(0)


def _coloured(source: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Tilted between brown and blue, and in most cases given resonances."""
    spectrum = np.fft.rfft(source)
    tilt = np.linspace(0.01, 1, len(spectrum)) ** random.choice([-1, -0.5, 0, 0, 0.5])
    peaks = np.exp(random.choice([0, 0.7, 1.4]) * _curve(len(spectrum), random))
    return np.fft.irfft(spectrum * tilt * peaks, len(source))


def _envelope(length: int, rate: int, random: np.random.Generator) -> np.ndarray:
    """Swells, one swell, one stretch switched on, or knocks that die away."""
    time = np.arange(length)
    match random.integers(4):
        case 0:
            return np.exp(1.5 * _curve(length, random))
        case 1:
            return np.exp(
                -(((time / length - random.uniform(0.3, 0.7)) / random.uniform(0.05, 0.4)) ** 2)
            )
        case 2:
            start, stop = np.sort(random.integers(-length // 4, length * 5 // 4, 2))
            return 1e-3 + ((start <= time) & (time < stop))
    since = time - random.integers(length, size=(random.integers(1, 6), 1))
    decay = rate * 10 ** random.uniform(-2.5, -0.7)
    return ((since >= 0) * np.exp(-np.abs(since) / decay)).sum(0)


def _curve(length: int, random: np.random.Generator) -> np.ndarray:
    knots = random.standard_normal(random.integers(2, _KNOTS))
    return np.interp(np.linspace(0, len(knots) - 1, length), range(len(knots)), knots)
