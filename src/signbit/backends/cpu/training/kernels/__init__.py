"""The kernels of a training step on the CPU. The forward product is the inference kernel.

Each is a function of a `Context`, a hashable description of its shapes, and its arguments. Tensors
have their channels last, and are handled `COLUMNS` channels at a time on every target.
"""
