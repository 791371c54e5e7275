"""What needs PyTorch: reading pickles, and exporting the architectures that are not built in.

`launching.py` is the only module here that infer-cli's own process imports. It runs the others in
a subprocess, so that PyTorch's memory, threads, output and crashes stay there.
"""
