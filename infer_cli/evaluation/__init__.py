"""Scoring results against known classes or a baseline: metrics, gates and reports."""
