"""Devices: graphs in, arrays out. `registry.py` lists them."""
