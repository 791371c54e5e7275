"""A whole run, for the Python API, `classify` and `eval`: records, resuming, sorting, reports."""
