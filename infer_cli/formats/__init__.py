"""Model files, each turned into one kind of graph: ONNX."""
