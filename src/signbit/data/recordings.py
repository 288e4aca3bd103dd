"""One sound file as int16 samples of one channel, at the rate that a model takes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from signbit.errors import SignbitError, require
from signbit.files import reading

# These count as sound, so that they are refused and never left out unseen.
_UNDECODED = {".m4a", ".aac", ".webm", ".wma", ".amr", ".3gp"}
SUFFIXES = {".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff"} | _UNDECODED
_CONVERT = "Convert it, as with `ffmpeg -i FILE clip.wav`"
RATES = (1_000, 768_000)
MAX_HOURS = 24  # of a recording that is read a block at a time
MAX_CLIP_HOURS = 1  # of one that is held whole
_FULL_SCALE = 2**15
_BLOCK_VALUES = 2**18
_CANCELLED = 1e-3  # of a channel's power
_MP3_PADDING, _MP3_TAG = 3 * 1152, 128  # the samples and the bytes that may follow its sound
_LOUDEST_FLOAT = 16  # full scale is 1, and an editor's effects can overshoot it


def is_sound(path: Path) -> bool:
    """By its name, so that a damaged file is refused."""
    return path.suffix.lower() in SUFFIXES


def rate_of(path: Path) -> int:
    """The file's own samples a second."""
    with _opened(path) as file:
        return file.samplerate


def read_sound(path: str | Path, rate: int) -> np.ndarray:
    """A whole WAV, FLAC, OGG or MP3 file, with its channels averaged.

    >>> stream.push(read_sound("meeting.mp3", model.sample_rate))
    """
    return np.concatenate(list(blocks(Path(path), rate, MAX_CLIP_HOURS)))


def blocks(path: Path, rate: int, hours: int = MAX_HOURS) -> Iterator[np.ndarray]:
    """The same a bounded piece at a time."""
    import soxr

    with _opened(path) as file:
        most, count = hours * 3600 * file.samplerate, 0
        too_long = f"it is past the limit of {hours} h. Cut it into shorter recordings"
        # A file that was written to a pipe does not know its length, and claims the greatest.
        require(file.frames <= most or file.frames >= 2**62, too_long)
        resampler = soxr.ResampleStream(file.samplerate, rate, 1)
        size = _BLOCK_VALUES // file.channels
        while len(block := file.read(min(size, file.frames - count), "float32", always_2d=True)):
            count += len(block)
            require(count <= most, too_long)
            require(
                np.abs(block).max() <= _LOUDEST_FLOAT,
                "it holds NaN, or floats far outside -1 to 1. Scale them, or save it as int16",
            )
            mono = _mixed(block)
            resampled = mono if file.samplerate == rate else resampler.resample_chunk(mono)
            yield as_int16(_FULL_SCALE * resampled)
        require(count, "it holds no sound")
        if file.format == "MP3":
            _require_all_read(file.name, count)
        yield as_int16(_FULL_SCALE * resampler.resample_chunk(np.empty(0, np.float32), last=True))


def as_int16(sound: np.ndarray) -> np.ndarray:
    """Rounded, and clipped where it is too loud."""
    return np.rint(sound).clip(-_FULL_SCALE, _FULL_SCALE - 1).astype(np.int16)


def _require_all_read(mp3: int, samples: int) -> None:
    """libsndfile stops where it expects the end, which it may guess from the first bit rate."""
    done = os.lseek(mp3, 0, os.SEEK_CUR)
    require(
        os.fstat(mp3).st_size - done <= _MP3_PADDING * done / samples + _MP3_TAG,
        f"its header does not give its whole length. {_CONVERT}",
    )


def _mixed(block: np.ndarray) -> np.ndarray:
    """The channels' mean, or the first if they cancel, as the two wires of a balanced line do."""
    mean, first = block.mean(1), block[:, 0]
    return first if mean.var() < _CANCELLED * first.var() else mean


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import soundfile  # which loads libsndfile

    with reading(path):
        require(
            path.suffix.lower() not in _UNDECODED,
            f"signbit reads WAV, FLAC, OGG, MP3 and AIFF. {_CONVERT}",
        )
        try:
            with (
                path.open("rb") as source,
                soundfile.SoundFile(source.fileno(), closefd=False) as file,
            ):
                # If it can, soundfile seeks after each read, and that makes a click in an MP3.
                file.seekable = lambda: False
                require(
                    RATES[0] <= file.samplerate <= RATES[1],
                    f"its rate is {file.samplerate:,} Hz, outside {RATES[0]:,} to {RATES[1]:,}",
                )
                yield file
        except soundfile.LibsndfileError as error:
            cause = error.error_string.rstrip(".")
            raise SignbitError(f"it is truncated, damaged or not sound ({cause})") from error
