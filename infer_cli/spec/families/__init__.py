"""What each family of models says about its own preprocessing, labels and scores.

A family is a module with any of the functions `recipe`, `labels` and `scores`. Each takes a
`ModelBundle`, and returns None for a model of another family. `discovery.py` lists the families.
"""
