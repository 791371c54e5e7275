"""Runners: sources in, results out, in order."""
