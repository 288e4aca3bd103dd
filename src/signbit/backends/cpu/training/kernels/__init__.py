"""The kernels of a training step on the CPU.

Each is a function of a `Job` and of hashable descriptions of its shapes. Tensors have their
channels last, and are handled `COLUMNS` channels at a time on every target.
"""
