"""Problems that the user can fix. Any other exception is a bug of ours and keeps its traceback."""

from collections.abc import Iterable


class Error(Exception):
    """The base of every error that the library raises. `hint` says what to try."""

    def __init__(self, message: str, *, hint: str | None = None) -> None:
        super().__init__(message)
        self.hint = hint


class ModelError(Error):
    """A model cannot be found, read, converted or used for the job."""


class DeviceError(Error):
    """A device is unavailable, refuses a model or failed while running it.

    `kind` is `unavailable`, `invalid_config`, `unsupported`, `invalid_cache`, `invalid_input`,
    `out_of_memory`, `closed`, `disconnected` or `failed`.
    """

    def __init__(self, message: str, kind: str = "failed", *, hint: str | None = None) -> None:
        super().__init__(message, hint=hint)
        self.kind = kind


class ImageError(Error):
    """One image cannot be classified. `kind` is the `error_kind` of its record."""

    def __init__(self, message: str, kind: str = "damaged", *, hint: str | None = None) -> None:
        super().__init__(message, hint=hint)
        self.kind = kind


class OperatorError(Error):
    """An operator cannot take its tensors. `code` is the status that CANN's aclnn would give."""

    MISSING, INVALID = 161001, 161002

    def __init__(self, message: str, code: int = INVALID, *, hint: str | None = None) -> None:
        super().__init__(message, hint=hint)
        self.code = code

    def __str__(self) -> str:
        return f"{super().__str__()} (code {self.code})"


def suggest(word: object, known: Iterable[str]) -> str:
    """Make the hint for a word that is not among the known ones."""
    from difflib import get_close_matches

    choices = list(known)
    if nearest := get_close_matches(str(word).lower(), choices, n=1):
        return f"did you mean {nearest[0]!r}?"
    return f"choose from {', '.join(choices) or 'nothing'}"


def install_hint(extra: str) -> str:
    """Make the hint for a missing optional dependency."""
    return f'run pip install ".[{extra}]" in a clone of infer-cli'
