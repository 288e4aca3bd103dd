"""Triton kernels for NVIDIA GPUs, and the executor that runs a frozen graph on them."""
