"""MindSpore's MindIR format, read without MindSpore and converted to ONNX."""
