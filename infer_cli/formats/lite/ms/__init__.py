"""Reading MindSpore Lite files."""
