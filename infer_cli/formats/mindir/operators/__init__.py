"""The converters of MindSpore's operators, one module for each kind. table.py explains them."""
