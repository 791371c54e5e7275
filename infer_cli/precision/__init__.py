"""Quantising a graph to int8, and the guard that runs close calls again in float."""
