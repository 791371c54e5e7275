"""Inputs: finding them and reading them. No other package touches an input's storage."""
