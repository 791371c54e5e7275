"""Records as JSON Lines."""

import base64
import re
from typing import Any

from infer_cli.jobs.writers.writer import Writer, rounded
from infer_cli.spec.results import Result
from infer_cli.support.text import as_bytes, to_json


class JsonlWriter(Writer):
    def record(self, result: Result) -> str:
        record: dict[str, Any] = {"path": result.path}
        if not result.path.isascii() and re.search("[\ud800-\udfff]", result.path):
            record["path_bytes"] = base64.b64encode(as_bytes(result.path)).decode()
        if result.error is not None:
            record |= {"error": result.error, "error_kind": result.error_kind}
        else:
            top = [{"index": i, "label": name, "score": rounded(x)} for i, name, x in result.top]
            record |= {**top[0], "top": top}
            if self.marks_unsure:
                record["unsure"] = result.unsure
        return to_json(record | self.known_fields(result.path))
