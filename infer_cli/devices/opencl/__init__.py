"""OpenCL, with kernels of our own: tensors, two-phase operators, and a graph planned onto them."""
