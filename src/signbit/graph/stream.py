"""How an input is made from samples that keep coming: sound's front end, and a sliding window."""

from dataclasses import dataclass

from signbit.errors import require

RATES = (4_000, 48_000)  # samples a second
FRAME_SIZES = (128, 256, 512, 1024)
BANDS = (8, 40)
MAX_SMOOTHING = 64


@dataclass(frozen=True)
class FrontEnd:
    """Every `hop` int16 samples, the last `frame` of them give a byte for each mel band.

    `compiler/kernels/log_mel.py` is its one definition.
    """

    rate: int
    frame: int
    hop: int
    bands: int

    def __post_init__(self) -> None:
        for name, (low, high) in {"rate": RATES, "hop": (1, self.frame), "bands": BANDS}.items():
            value = getattr(self, name)
            require(low <= value <= high, f"sound's {name} must be {low} to {high}, not {value}")
        require(self.frame in FRAME_SIZES, f"a frame of sound must be one of {FRAME_SIZES} samples")

    def samples(self, frames: int) -> int:
        """The length of sound that gives so many frames."""
        return self.frame + (frames - 1) * self.hop

    def frames(self, samples: int) -> int:
        """How many whole frames so many samples give."""
        return max(0, (samples - self.frame) // self.hop + 1)


@dataclass(frozen=True)
class Sliding:
    """A window of shape (channels, steps) moves on by `stride` steps, and is scored each time.

    A class is reported when its mean score over the last `smoothing` windows leads every other by
    `margin`. Nothing is reported in the `pause` windows after that, and that class not until
    another has been reported or a `quiet` one has led. Quiet classes are never reported.
    With no smoothing, as for scores that are not classes, every window is reported.
    """

    stride: int
    smoothing: int = 0
    margin: float = 0.0
    pause: int = 0
    quiet: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "quiet", tuple(self.quiet))
        counts = self.stride, self.smoothing, self.pause, *self.quiet
        require(
            all(type(count) is int for count in counts),
            f"a stream's stride, smoothing, pause and quiet classes must be of type int: {counts}",
        )
        require(
            self.stride >= 1
            and 0 <= self.smoothing <= MAX_SMOOTHING
            and 0 <= self.margin <= 1e6
            and 0 <= self.pause < 2**16
            and len(self.quiet) <= 16
            and all(0 <= index < 2**31 for index in self.quiet),
            f"a stream needs a stride from 1, smoothing from 0 to {MAX_SMOOTHING}, and a margin, "
            "pause and quiet classes that are small and not negative",
        )
