"""`teach` and `embed`: a classifier from examples, and the features that it is fitted on."""
