"""NVIDIA GPUs: nvJPEG, one resizing kernel, and PyTorch for the graph."""
