"""Reports as plain data."""

import dataclasses
import math
from typing import Any

from torch import Tensor

#: The metadata of a field that holds a fitted object, which has no plain form.
NOT_DATA = {"is_data": False}


@dataclasses.dataclass(frozen=True, eq=False)
class Report:
    """The base of all reports. They are equal also if the same fields are NaN, so subclasses set `eq=False`."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Report) and type(other) is type(self) and other._compared() == self._compared()

    def __hash__(self) -> int:
        return hash(self._compared())

    def _compared(self) -> Any:
        return _without_nan(tuple(getattr(self, field.name) for field in dataclasses.fields(self) if field.compare))

    def to_dict(self) -> dict[str, Any]:
        """The fields as strict JSON can hold them. It lacks NaN and infinity, which become `None`."""
        return dict(plain(self))


def _without_nan(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_without_nan, value))
    return None if isinstance(value, float) and math.isnan(value) else value


def plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.metadata != NOT_DATA]
        return {name: plain(getattr(value, name)) for name in names}
    if hasattr(value, "_fields"):
        return {name: plain(item) for name, item in value._asdict().items()}
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, Tensor):
        return plain(value.tolist())
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
