"""Tables of segments: as CSV, and as cells for people to read."""

import csv
import io
from collections.abc import Iterable
from typing import Any

from dgmm.hints import Json

COLUMNS = (
    *("image", "status", "label", "name", "pixels", "fraction", "size", "unit"),
    *("log_likelihood", "drift", "error", "soft_pixels", "soft_fraction", "soft_size", "misfit"),
)
SUMMARY = "summary.csv"
HEADER = ",".join(COLUMNS)


def rows_of(record: Json, image: str, by_time: bool = False) -> list[Json]:
    whole = {"image": image, "status": "done"} | record["fit"]
    return [
        whole | segment | moment
        for segment in record["segments"]
        for moment in (segment.get("timepoints", [{}]) if by_time else [{}])
    ]


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    # A spreadsheet would run such text as a formula.
    if isinstance(value, str) and value.lstrip(" ").startswith(
        ("=", "+", "-", "@", "\t", "\r", "\n")
    ):
        return "'" + value
    return value


def to_csv(rows: Iterable[Json], more_columns: tuple[str, ...] = ()) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns := COLUMNS + more_columns)
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def readable(segments: list[Json]) -> tuple[list[str], list[list[str]]]:
    """Column heads, and a row of cells for each segment."""

    def share(fraction: float | None) -> str:
        return "excluded" if fraction is None else f"{fraction:.2%}"

    unit = segments[0]["unit"].replace("2", "²").replace("3", "³")
    measured = unit != "pixels"
    heads = ["label", "name", "pixels", "share", "weighted share", *[unit] * measured]
    rows = [
        [
            str(s["label"]),
            s["name"],
            f"{s['pixels']:,}",
            share(s["fraction"]),
            share(s["soft_fraction"]),
        ]
        + [f"{s['size']:.5g}"] * measured
        for s in segments
    ]
    return heads, rows
