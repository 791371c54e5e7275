"""`infer-cli serve`: a device in a process of its own, which keeps models warm."""
