"""The runner that decodes, resizes and classifies JPEGs on an NVIDIA GPU."""
