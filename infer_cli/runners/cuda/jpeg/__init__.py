"""Decoding and resizing baseline JPEGs on the card. decoder.py runs the kernels."""
