"""The formats of the two mobile runtimes, TFLite and MindSpore Lite.

Both are FlatBuffers that list tensors and fused layers, with the channels last. Each has a reader
that makes a `Network` of its file, and a table of operators. The rest is shared.
"""
