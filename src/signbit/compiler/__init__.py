"""From a graph to machine code, for this process and for devices: `plan`, `kernels`, `codegen`."""
