"""Says in words how generated tables or texts differ from real ones."""

from collections.abc import Iterable
from typing import Any

from torchmetrics_frontier._runtime.exceptions import warn
from torchmetrics_frontier.data.source import Source
from torchmetrics_frontier.data.sources import open_source
from torchmetrics_frontier.data.tables import Schema
from torchmetrics_frontier.explaining.findings import Finding
from torchmetrics_frontier.explaining.tables import explain_tables
from torchmetrics_frontier.explaining.texts import explain_texts

_FEWEST_SAMPLES = 10


def explain(real: Any, fake: Any, *, ignore: Iterable[str] = (), field: str | None = None) -> list[Finding]:
    """Say in sentences how a generated table, or generated texts, differ from real ones. It needs no model.

    For tables it looks at ranges, categories, gaps, precision and pairs of columns. For texts it looks at phrases,
    openings, endings, length, repetition and formatting. The findings are corrected for the number of things tried, so
    equal sides give none at least 19 times in 20. A difference that a graver one explains is left out.

    Args:
        real: A table or a CSV or Parquet file, or else a list of strings or a `.txt` or `.jsonl` file.
        fake: The generated samples, of the same kind.
        ignore: The columns of a table to leave out. Ids and free text are left out anyway.
        field: The key of the texts in JSON records, or their column in a table.

    Returns:
        The findings, the gravest first.

    Raises:
        ValueError: If a file cannot be read, or a column is missing, repeated or of another kind than the real one.
        TypeError: If the sides are not both tables or both texts.

    Example:
        >>> import pandas as pd
        >>> real = pd.DataFrame({"hours": [20, 30, 40, 60] * 100})
        >>> print(*explain(real, real.clip(upper=45)))
        hours: the model never exceeds 45, but 25% of real rows do
    """
    sources = open_source(real, "real", field), open_source(fake, "fake", field)
    schema = Schema.of(sources[0].whole(), ignore) if sources[0].is_table else None
    findings = findings_in(*sources, schema)
    if findings is None:
        raise TypeError(
            f"`explain` takes two tables or two lists of strings, or files of them, got {type(real).__name__} and "
            f"{type(fake).__name__}. Every item of a list must be a string."
        )
    if min(source.total or 0 for source in sources) < _FEWEST_SAMPLES:
        warn([f"Nothing can be found, since a side has fewer than {_FEWEST_SAMPLES} samples."])
    return findings


def findings_in(real: Source, fake: Source, schema: Schema | None) -> list[Finding] | None:
    """`None` unless both are texts, or tables with a `schema`."""
    are_tables = schema is not None and real.is_table and fake.is_table
    if not (are_tables or (real.is_text and fake.is_text)):
        return None
    if min(real.total or 0, fake.total or 0) < _FEWEST_SAMPLES:
        return []
    sides = real.whole(), fake.whole()
    findings = explain_tables(*sides, schema) if schema else explain_texts(*map(list, sides))
    return sorted(findings, key=lambda finding: -finding.gravity)
