"""The named models: cards, labels, hub downloads, and graphs built from checkpoints."""

DEFAULT_MODEL = "resnet50"
DEFAULT_BACKBONE = "siglip"  # For `--classes`, `teach` and `embed`.
