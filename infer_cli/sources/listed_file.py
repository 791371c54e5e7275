"""A file that a list names. If it is missing, the error says what is wrong with its line."""

import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from infer_cli.errors import ImageError
from infer_cli.sources.file import FileSource


class ListedFile(FileSource):
    @contextmanager
    def open(self, max_bytes: int) -> Iterator[bytes | IO[bytes]]:
        try:
            with super().open(max_bytes) as content:
                yield content
        except ImageError as error:
            if not os.path.lexists(self.path) and (cause := self._likely_cause()):
                raise ImageError(f"{error} ({cause})", error.kind) from None
            raise

    def _likely_cause(self) -> str | None:
        name, folder = self.name, self.path.removesuffix(self.name)

        def exists(spelling: str) -> bool:
            return os.path.isfile(os.path.join(folder, spelling))

        if re.search("[\udc80-\udcff]", name):
            return "the name is not UTF-8; give the list's encoding with --encoding"
        if any(exists(unicodedata.normalize(form, name)) for form in ("NFC", "NFD")):
            return "the name on disk differs in Unicode normalisation, NFC against NFD"
        if exists(name.replace("\\", "/")):
            return "the list has backslashes where this system needs slashes"
        if any(map(exists, [*re.split("[,;\t]", name), name.rpartition(" ")[0]])):
            return "the line holds more than the path"
        if name.startswith("#"):
            return "a list cannot have comments"
        if name.startswith(("~/", "$", "file:")) or "*" in name:
            return "a list holds plain paths, and nothing in them is expanded"
        return None
