"""Helpers that know nothing of images or models: files, text, the cache, processors."""
