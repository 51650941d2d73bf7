"""Texts in a UTF-8 file, one on each line or in each JSON record. Blank lines hold no sample."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any


def read_lines(path: Path) -> list[str]:
    return [line.rstrip() for line in _lines(path).values()]


def read_records(path: Path, fields: Sequence[str]) -> list[str]:
    """The text is under the first of the `fields` that the first record has, or without any under "text"."""
    texts, candidates = [], list(fields) or ["text"]
    for number, line in _lines(path).items():
        place = f"Line {number} of {path}"
        try:
            text = record = json.loads(line)
        except json.JSONDecodeError as error:
            raise ValueError(f"{place} is not one JSON record: {error.msg} at column {error.colno}.") from error
        if isinstance(record, dict) or (fields and isinstance(record, list)):
            found = {field: values for field in candidates if (values := _look_up(record, field))}
            if not found:
                raise ValueError(
                    f"{place} has no field {' or '.join(map(repr, candidates))}, only {list(record)[:9]}. "
                    "Name the one with the text as `field`, or in a shell as `--field`. That can be a path, such as "
                    '"messages.-1.content" for the last turn of a chat.'
                )
            field, (text,) = next(iter(found.items()))
            candidates = [field]
        if not isinstance(text, str):
            inside = ' Reach into it with a `field` such as "choices.0.text".' if isinstance(text, list | dict) else ""
            raise ValueError(f"{place} has {json.dumps(text)[:40]} in place of a text.{inside}")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ValueError(
                f"{place} has half of a character, such as an emoji, at position {error.start}."
            ) from error
        texts.append(text)
    return texts


def _look_up(record: Any, field: str) -> list[Any]:
    """The value under a key, or under a path of keys and indices with dots between them. It is empty without one."""
    try:
        for key in [field] if isinstance(record, dict) and field in record else field.split("."):
            record = record[int(key)] if isinstance(record, list) else record[key]
    except LookupError, TypeError, ValueError:
        return []
    return [record]


def as_text(content: bytes, path: Path) -> str:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path} is not UTF-8 text ({error.reason} at byte {error.start}). Save it as UTF-8."
        ) from error
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text, since it has null bytes. Save it as UTF-8.")
    return text


def _lines(path: Path) -> dict[int, str]:
    """By their numbers. A carriage return ends a line only in a file that has no line feed."""
    content = as_text(path.read_bytes(), path)
    lines = content.split("\n" if "\n" in content else "\r")
    return {number: line for number, line in enumerate(lines, 1) if line.strip()}
