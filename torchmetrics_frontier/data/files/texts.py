"""Texts in a UTF-8 file, one on each line or in each JSON record. Blank lines hold no sample."""

import json
from pathlib import Path
from typing import Any


def read_lines(path: Path) -> list[str]:
    return [line.rstrip() for line in _lines(path).values()]


def read_records(path: Path, field: str | None) -> list[str]:
    """Without a `field`, it is "text", or the first record's only string."""
    texts = []
    for number, line in _lines(path).items():
        place = f"Line {number} of {path}"
        try:
            record = json.loads(line)
        except json.JSONDecodeError as error:
            raise ValueError(f"{place} is not one JSON record: {error.msg} at column {error.colno}.") from error
        if isinstance(record, dict):
            field = _only_text(record, place) if field is None else field
            if field not in record:
                raise ValueError(f"{place} has no field {field!r}, only {list(record)}.")
            record = record[field]
        if not isinstance(record, str):
            raise ValueError(f"{place} has {json.dumps(record)[:40]} in place of a text.")
        texts.append(record)
    return texts


def _only_text(record: dict[str, Any], place: str) -> str:
    strings = [name for name, value in record.items() if isinstance(value, str)]
    if "text" not in record and len(strings) != 1:
        raise ValueError(f"{place} has the fields {list(record)}. Name the one with the text as `field`.")
    return "text" if "text" in record else strings[0]


def _lines(path: Path) -> dict[int, str]:
    """By their numbers."""
    try:
        content = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path} is not UTF-8 text ({error.reason} at byte {error.start}). Save it as UTF-8."
        ) from error
    if "\0" in content:
        raise ValueError(f"{path} is not UTF-8 text, since it has null bytes. Save it as UTF-8.")
    return {number: line for number, line in enumerate(content.split("\n"), 1) if line.strip()}
