"""What runs a graph on each kind of device, and the kernels that train on it."""
