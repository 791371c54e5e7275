"""`--report`: one self-contained HTML page of results."""

import base64
import io
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from infer_cli.errors import ImageError
from infer_cli.jobs.scratch_database import ScratchDatabase
from infer_cli.preprocess.execute import Execute
from infer_cli.preprocess.geometry import Resize
from infer_cli.sources.kinds import source_named
from infer_cli.spec.results import Result
from infer_cli.spec.spec import Spec
from infer_cli.support import files
from infer_cli.support.cpus import usable_cpus
from infer_cli.support.tables import Table
from infer_cli.support.text import as_bytes, printable

MOST_THUMBNAILS = 1000
_MOST_FAILURES, _MOST_MISTAKES, _MOST_LEAST_SURE, _MOST_CLASSES = 200, 120, 24, 1000
_THUMBNAIL_SIDE = 128


class Report:
    """Memory stays flat: the rows are kept on disk, and only so many get a thumbnail."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._table = ScratchDatabase(
            "create table image (name, path, class, score, unsure, error, truth)"
        )

    def add(self, result: Result, truth: int | None = None) -> None:
        names = as_bytes(result.path), printable(result.path)
        error = result.error and printable(result.error)
        row = (*names, result.index, result.score, result.unsure, error, truth)
        self._table.execute("insert into image values (?, ?, ?, ?, ?, ?, ?)", row)

    def write(
        self, path: Path, facts: Sequence[tuple[str, str]] = (), tables: Sequence[Table] = ()
    ) -> None:
        """Write the page. An evaluation gives its own `facts` for the top, and its `tables`."""
        self._table.execute("create index by_class on image (class, score)")
        mistakes = self._section("class != truth", "score desc", _MOST_MISTAKES)
        few = min(_MOST_LEAST_SURE, max(8, self._count("1") // 4))
        least_sure = self._section("score is not null", "score", few)
        classes = self._classes(MOST_THUMBNAILS - len(mistakes["rows"]) - len(least_sure["rows"]))
        sections = (mistakes, least_sure, *classes)
        shown = {row["id"]: row["name"] for section in sections for row in section["rows"]}
        with ThreadPoolExecutor(usable_cpus()) as pool:
            thumbnails = dict(zip(shown, pool.map(self._thumbnail, shown.values())))
        present = self._table.rows("select class from image union select truth from image")
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        environment.filters["printable"] = printable
        template = Path(__file__).with_name("report.html").read_text("utf-8")
        page = environment.from_string(template).generate(
            model=self._spec.graph.name,
            facts=facts or self._facts(),
            tables=tables,
            failed=self._section("error is not null", "id", _MOST_FAILURES),
            mistakes=mistakes,
            least_sure=least_sure,
            classes=classes,
            class_count=self._count("class is not null", "distinct class"),
            labels={i: printable(self._spec.labels[i]) for (i,) in present if i is not None},
            thumbnails=thumbnails,
            everything=self._everything(),
        )
        with files.replacing(path) as file:
            file.writelines(part.encode() for part in page)

    def _count(self, condition: str, what: str = "*") -> int:
        (count,) = self._table.execute(f"select count({what}) from image where {condition}")
        return int(count)

    def _facts(self) -> list[tuple[str, str]]:
        counts = {"images": "1", "unsure": "unsure", "failed": "error is not null"}
        found = ((name, self._count(condition)) for name, condition in counts.items())
        return [(name, f"{count:,}") for name, count in found if count or name == "images"]

    def _section(self, condition: str, order: str, most: int) -> dict[str, Any]:
        query = f"select rowid as id, * from image where {condition} order by {order} limit {most}"
        return {"total": self._count(condition), "rows": list(self._table.rows(query))}

    def _classes(self, room: int) -> list[dict[str, Any]]:
        """Share `room` thumbnails among the classes. Small ones leave their share to large ones."""
        query = (
            "select class, count(*) from image where class is not null group by class"
            f" order by count(*) desc, class limit {_MOST_CLASSES}"
        )
        sizes = list(self._table.rows(query))
        sections = []
        for left, (index, size) in zip(range(len(sizes), 0, -1), reversed(sizes)):
            room -= (share := min(size, room // left))
            sections.append({"index": index, **self._section(f"class = {index}", "score", share)})
        return sections[::-1]

    def _everything(self) -> Iterator[list[Any]]:
        columns = "path, class, round(score, 3), truth, error, unsure"
        return map(list, self._table.rows(f"select {columns} from image order by rowid"))

    def _thumbnail(self, name: bytes) -> str | None:
        resize = Resize(_THUMBNAIL_SIDE, "pillow-bilinear", fit="contain")
        decode = self._spec.recipe.decode
        source = source_named(name.decode(errors="surrogateescape"))
        if not source.can_reopen():
            return None
        try:
            with source.open(decode.max_bytes) as content:
                pixels = Execute([decode, resize], shortcuts=True)(content)
        except ImageError:
            return None
        Image.fromarray(pixels).save(data := io.BytesIO(), "JPEG", quality=70, optimize=True)
        return base64.b64encode(data.getvalue()).decode()
