"""The `opencl` device: kernels, the operators that launch them, and a planner for graphs."""
