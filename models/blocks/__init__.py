"""The parts that several architectures share, and the reading of their configs."""
