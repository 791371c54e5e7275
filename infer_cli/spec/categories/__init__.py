"""Giving a model the user's own categories: by words, or as groups of its classes."""
