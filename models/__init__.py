"""The named models: cards, labels, hub downloads, and graphs built from checkpoints."""
