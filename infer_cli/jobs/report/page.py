"""`Report`: collecting results, and writing the page. scripts/data.js reads what this writes."""

import base64
import itertools
import json
import os
import pickle
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from infer_cli.jobs.report import attention
from infer_cli.jobs.report.pictures import pictures_of
from infer_cli.sources.kinds import source_named
from infer_cli.sources.source import Source
from infer_cli.spec.labels.folder_names import folder_names
from infer_cli.spec.results import Result
from infer_cli.spec.spec import Spec
from infer_cli.spec.thresholds import as_judged, with_sides
from infer_cli.support import cache, files
from infer_cli.support.scratch_database import ScratchDatabase
from infer_cli.support.tables import Table
from infer_cli.support.text import UNSAFE, as_bytes, hex_escape, printable

MOST_PICTURES = 1000
_PICTURES_BY_ATTENTION = 600  # The others are spread over the classes.
_LARGE_PICTURES, _LARGE_SIDE, _SMALL_SIDE = 200, 480, 160
_CLASSES_WITH_PICTURE, _CLASSES_WITHOUT = 5, 3  # An answer and its runners-up.
_MOST_FAILURES = 200
_SCRIPTS = ("dom", "data", "corrections", "csv", "class_box", "gallery", "viewer", "charts", "main")
_TO_ESCAPE = re.compile(rf"[{UNSAFE}]|\\(?=x[0-9a-f]{{2}})")
_IN_ORDER = "order by attention, sureness, rowid"


class Report:
    """Memory stays flat: the rows are kept on disk, and only so many get a picture."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._as_judged = with_sides(spec), as_judged(spec)
        self._table = ScratchDatabase(
            "create table image "
            "(name, id, attention, sureness, class, top, unsure, error, known, source)"
        )

    def add(
        self,
        result: Result,
        source: Source | None = None,
        version: object = None,
        known: Sequence[int] | None = None,
    ) -> None:
        """Without its `source`, the picture is looked for by the result's path. `version` is that
        of the image when it was classified, and `known` are its true classes in an evaluation.
        """
        result = self._as_judged(result)
        place = attention.place_of(result, known, self._spec)
        top = json.dumps([(p.index, p.score) for p in result.top])
        outcome = result.index, top, result.unsure, result.error and printable(result.error)
        row = (
            as_bytes(result.path),
            _identity(result.path, version),
            *place,
            *outcome,
            json.dumps(known),
            pickle.dumps(source),
        )
        self._table.execute("insert into image values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)

    def write(
        self,
        path: Path,
        facts: Sequence[tuple[str, str]] = (),
        tables: Sequence[Table] = (),
        curves: Mapping[str, Any] | None = None,
    ) -> None:
        """Write the page. An evaluation gives its own `facts` for the top, tables and curves."""
        figures, here = self._figures(), Path(__file__).parent
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        environment.filters["printable"] = printable
        environment.policies["json.dumps_kwargs"] = {
            "separators": (",", ":"),
            "ensure_ascii": False,
        }
        failures = f"select name, error from image where error is not null limit {_MOST_FAILURES}"
        scripts = ((here / f"scripts/{name}.js").read_text("utf-8") for name in _SCRIPTS)
        page = environment.from_string((here / "page.html").read_text("utf-8")).generate(
            model=self._spec.graph.name,
            facts=facts or self._facts(),
            tables=tables,
            failures=[(_text(_name(row)), row["error"]) for row in self._table.rows(failures)],
            failed=self._count("error is not null"),
            figures=figures,
            about=self._about(path) | {"curves": curves},
            rows=self._rows({figure["number"] for figure in figures}),
            style=(here / "style.css").read_text("utf-8"),
            script="\n".join(scripts),
        )
        with files.replacing(path) as file:
            file.writelines(part.encode() for part in page)

    def _count(self, condition: str) -> int:
        (count,) = self._table.execute(f"select count(*) from image where {condition}")
        return int(count)

    def _facts(self) -> list[tuple[str, str]]:
        counts = {"images": "1", "unsure": "unsure", "failed": "error is not null"}
        found = ((name, self._count(condition)) for name, condition in counts.items())
        return [(name, f"{count:,}") for name, count in found if count or name == "images"]

    def _about(self, page: Path) -> dict[str, Any]:
        spec, folder = self._spec, Path.cwd().as_uri()
        names = [spec.labels[index] for index in range(spec.classes or len(spec.labels.names))]
        # A truth file has to tell classes of one name apart, as their folders do.
        counts = Counter(names)
        labels = [n if counts[n] == 1 else unique for n, unique in zip(names, folder_names(names))]
        with suppress(ValueError):  # Windows has no way from one drive to another.
            folder = quote(as_bytes(Path(os.path.relpath(".", page.parent)).as_posix()))
        return {
            "labels": [*map(_text, labels)],
            "groups": attention.GROUPS,
            "threshold": spec.threshold,
            "isMultiLabel": spec.is_multi_label,
            "givesProbabilities": spec.gives_probabilities,
            "workingFolder": f"{folder}/",
            "smallSide": _SMALL_SIDE,
            "storageKey": f"infer-cli {cache.digest(os.getcwd(), json.dumps(names))}",
            "csvName": f"{printable(page.stem)}-corrections.csv",
        }

    def _rows(self, pictured: set[int]) -> Iterator[list[Any]]:
        """Yield the values that make an `Item` of scripts/data.js, for each image in order."""
        for number, row in enumerate(self._table.rows(f"select * from image {_IN_ORDER}")):
            top = json.loads(row["top"])
            given = min(1, len(top))
            if self._spec.is_multi_label:
                given = sum(score >= self._spec.threshold for _, score in top)
            kept = max(given + 1, _CLASSES_WITH_PICTURE if number in pictured else _CLASSES_WITHOUT)
            scores = [x for index, score in top[:kept] for x in (index, score and round(score, 3))]
            name, rest = _name(row), [json.loads(row["known"]), row["error"]]
            while rest and rest[-1] is None:
                rest.pop()
            yield [
                _text(name),
                row["id"],
                row["attention"],
                scores,
                given,
                row["unsure"],
                *rest,
            ]

    def _figures(self) -> list[dict[str, Any]]:
        """Choose the images that get a picture: each group's first, and then each class's."""
        query = f"""
            select * from (
                select name, top, source, rowid as found,
                    row_number() over ({_IN_ORDER}) - 1 as number,
                    row_number() over (partition by {{}} {_IN_ORDER}) as turn
                from image where error is null
            ) order by turn, number limit {{}}"""
        chosen: dict[int, Any] = {}
        for column, most in (("attention", _PICTURES_BY_ATTENTION), ("class", MOST_PICTURES)):
            for row in self._table.rows(query.format(column, most + len(chosen))):
                if len(chosen) < most:
                    chosen.setdefault(row["number"], row)

        large, decode = {*itertools.islice(chosen, _LARGE_PICTURES)}, self._spec.recipe.decode
        rows = sorted(chosen.values(), key=lambda row: row["found"])  # An archive reads best so.
        sides = (_LARGE_SIDE if row["number"] in large else _SMALL_SIDE for row in rows)
        sources = (pickle.loads(r["source"]) or source_named(_name(r)) for r in rows)
        figures = []
        for row, picture in zip(rows, pictures_of(sources, sides, decode)):
            index, score = json.loads(row["top"])[0]
            caption = {"path": _text(_name(row)), "label": _text(self._spec.labels[index])}
            figures.append({"number": row["number"], "picture": picture, "score": score} | caption)
        return sorted((f for f in figures if f["picture"]), key=lambda f: f["number"])


def _name(row: Any) -> str:
    return bytes(row["name"]).decode(errors="surrogateescape")


def _text(text: str) -> str:
    """Escape what cannot be shown as our CSV does, so that the page's CSV can be read back."""
    return _TO_ESCAPE.sub(hex_escape, text)


def _identity(name: str, version: object) -> str:
    """Return the short id under which a browser keeps this version of an image's correction."""
    digest = cache.digest(name, json.dumps(version))
    return base64.b64encode(bytes.fromhex(digest[:12])).decode()
