"""Write a sound file as a microphone would give it: `python record.py MODEL SOUND SAMPLES`."""

import sys
from pathlib import Path

import numpy as np

import signbit
from signbit.data.recordings import read_sound

model, sound, samples = map(Path, sys.argv[1:])
rate = signbit.load(model).sample_rate
# A second of silence lets the last word pass through the network's window.
np.pad(read_sound(sound, rate), (0, rate)).astype("<i2").tofile(samples)
