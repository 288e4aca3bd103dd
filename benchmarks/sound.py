"""Measure a model for sound on clips, in noise and as a stream. docs/sound.md has the method.

python benchmarks/sound.py MODEL CLIPS [--noise FOLDER] [--instructions TOOLCHAIN...]
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import signbit
from signbit.cli import display
from signbit.data import audio, folders, recordings

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from instruction_counts import LOGGED, by_function
from sound_models import as_rows, streamed
from toolchains import TOOLCHAINS

STREAM = (
    "main",
    "print",
    "putchar",
    "net_bands",
    "net_decide",
    "net_stream",
)  # and not the network
NOISE_STEPS = 30
GAPS = (0.3, 1.0)  # seconds between the words of a stream
NEAR = 0.5  # seconds from a word's middle within which a report is of that word


def as_int16(sound: np.ndarray) -> np.ndarray:
    return np.rint(sound).clip(-32768, 32767).astype(np.int16)


def listen(model: signbit.Model, sound: np.ndarray) -> list:
    return list(model.stream().through([as_int16(sound)]))


def one_after_another(sounds: list[np.ndarray], rate: int) -> tuple[np.ndarray, np.ndarray]:
    """A recording of all the sounds with gaps between, and the time of each one's middle."""
    random = np.random.default_rng(0)
    parts = [np.pad(sound, (int(random.uniform(*GAPS) * rate), 0)) for sound in sounds]
    ends = np.cumsum([len(part) for part in parts])
    return np.concatenate(parts), (ends - [len(sound) / 2 for sound in sounds]) / rate


def ten_quiet_minutes(rate: int) -> np.ndarray:
    """Five seconds each of silence, or white, pink or brown noise of 1 to 10,000 steps."""
    random, length, parts = np.random.default_rng(0), 5 * rate, []
    for power in random.permutation([-1, 0, 1, 2] * 30):
        spectrum = np.fft.rfft(random.standard_normal(length))
        noise = np.fft.irfft(spectrum / np.fft.rfftfreq(length, 1 / rate).clip(20) ** (power / 2))
        parts.append(noise / noise.std() * 10 ** random.uniform(0, 4) * (power >= 0))
    return np.concatenate(parts)


def measure(model: signbit.Model, sounds: list[np.ndarray], labels: list[str], steps: int) -> str:
    random, classes = np.random.default_rng(0), np.array(model.classes)
    clips = np.stack([audio.loudest_clip(sound, *model.input_shape) for sound in sounds])
    answers = classes[model.predict(as_int16(clips + random.normal(0, steps, clips.shape)))]
    recording, middles = one_after_another(sounds, model.sample_rate)
    reports = listen(model, recording + random.normal(0, steps, len(recording)))
    found = set()
    for report in reports:
        nearest = np.abs(middles - report.seconds).argmin()
        if abs(middles[nearest] - report.seconds) < NEAR and labels[nearest] == report.label:
            found.add(nearest)
    words = sum(label not in (audio.NO_KEYWORD, audio.UNKNOWN) for label in labels)
    return (
        f"noise of {steps} steps: {(answers == labels).mean():.2%} of clips; the stream finds "
        f"{len(found)} of {words} words, with {len(reports) - len(found)} wrong or repeated"
    )


def count_instructions(model: signbit.Model, name: str, sound: np.ndarray) -> str:
    """Stream two seconds under emulation, and check the reports against this machine's."""
    sound = np.resize(sound, 2 * model.sample_rate)
    with tempfile.TemporaryDirectory() as folder:
        reports = streamed(TOOLCHAINS[name], model.graph, sound, Path(folder), LOGGED)
        instructions, _ = by_function(Path(folder))
    assert reports == as_rows(model.stream().push(sound))
    port, executed = model.graph.inputs[0], Counter()
    for (_, function), count in instructions.items():
        executed[function] += count
    own = sum(count for function, count in executed.items() if function.startswith(STREAM))
    frames = len(sound) // port.front_end.hop
    return (
        f"{name}: {executed['net_bands'] // frames:,} instructions a frame, "
        f"{(executed.total() - own) // (frames // port.sliding.stride):,} a window, "
        f"{executed.total() // 2:,} a second in all"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("clips", type=Path, help="a folder of sound files for each class")
    parser.add_argument("--noise", type=Path, help="a folder of recordings with no word in them")
    parser.add_argument("--instructions", nargs="*", default=[], choices=TOOLCHAINS)
    arguments = parser.parse_args()
    model = signbit.load(arguments.model, threads=1)
    rate, files = model.sample_rate, folders.samples_under(arguments.clips, recordings.is_sound)
    files = np.random.default_rng(0).permutation(files)
    sounds = [recordings.read_sound(file, rate) for file in files]
    labels = [audio.class_of(file.parent.name) for file in files]
    for steps in (0, NOISE_STEPS):
        display.say(measure(model, sounds, labels, steps))
    false = listen(model, ten_quiet_minutes(rate))
    display.say(f"{len(false)} false words in ten minutes of silence and noise")
    if arguments.noise:
        files = folders.samples_under(arguments.noise, recordings.is_sound)
        noise = np.concatenate([recordings.read_sound(file, rate) for file in files])
        false = listen(model, noise)
        display.say(f"{len(false)} false words in {len(noise) / rate:.0f} s of recorded noise")
    for name in arguments.instructions:
        display.say(count_instructions(model, name, one_after_another(sounds[:4], rate)[0]))


if __name__ == "__main__":
    main()
