"""Things that the user should know but that stop nothing: guesses, fallbacks, skipped files."""

import logging

logger = logging.getLogger("infer_cli")


def note(message: str) -> None:
    logger.warning("%s", message)
