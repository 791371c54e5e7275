"""NVIDIA GPUs, through PyTorch. This package only runs graphs; `runners/cuda` feeds it images."""
