"""Class names: reading them, and lining them up with a model's outputs."""
