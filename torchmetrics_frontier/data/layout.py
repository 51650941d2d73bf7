"""What must agree between all samples that are compared: their kind, shape, names of columns and extractor."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate
from operator import mul
from typing import Any

import torch
from torch import Tensor

#: The kinds of images that no model has seen, by what users are told of them.
_SCALES = {"pixels": "pixels in [0, 1]", "bytes": "8-bit values as they are"}
_WORDS_OF_A_LABEL = 4
TABLES = "TableFeatures"


@dataclass(frozen=True)
class Description:
    """Rows of two built-in extractors compare only if these agree, as far as both are known.

    Attributes:
        kind: "ImageFeatures", "TextFeatures" or "TableFeatures", "custom" for a user's function, or "none" for samples
            as they are. Among those, "pixels" are images that were scaled to [0, 1], and "bytes" are 8-bit ones
            that were not.
        model: A name or folder. It takes no part in comparisons, since one model can have several.
        weights: A checksum of the model's weights.
        settings: The options that change a sample's row, as pairs of name and value.
        encoding: For a table, the quantiles and categories of its columns, as JSON.
    """

    kind: str
    model: str = field(default="", compare=False)
    weights: str = ""
    settings: tuple[tuple[str, Any], ...] = ()
    encoding: str = field(default="", compare=False, repr=False)

    @classmethod
    def of(cls, feature: Any) -> Description:
        own = getattr(feature, "description", None)
        if isinstance(own, Description):
            return own
        return cls("none") if feature is None else cls("custom", getattr(feature, "__name__", type(feature).__name__))

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Description:
        settings = tuple(fields["settings"].items())
        return cls(fields["kind"], fields["model"], fields["weights"], settings, fields.get("encoding", ""))

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"settings": dict(self.settings)}

    @property
    def is_built_in(self) -> bool:
        return bool(self.weights)

    @property
    def is_scale(self) -> bool:
        return self.kind in _SCALES

    def require_like(self, other: Description, place: str, other_place: str) -> None:
        """Nothing is known of a user's function, so it passes for any."""
        if self.is_scale and other.is_scale and self != other:
            raise ValueError(
                f"Images on two scales do not compare, but {place} has {self} and {other_place} has {other}. Divide "
                "the 8-bit ones by 255, or in a shell add `--value-range 0 255`."
            )
        known = dict(self.settings).keys() & dict(other.settings).keys()
        ours, theirs = (
            (one.kind, one.weights, {name: dict(one.settings)[name] for name in known}) for one in (self, other)
        )
        if self.is_built_in and other.is_built_in and ours != theirs:
            raise ValueError(
                f"Rows of different extractors do not compare, but {place} has those of {self} and {other_place} "
                f"those of {other}. Extract both with the same one."
            )

    def __str__(self) -> str:
        if self.is_scale:
            return _SCALES[self.kind]
        if not self.is_built_in:
            return f"the function {self.model}" if self.model else "no extractor"
        if self.kind == TABLES:
            return f"{TABLES}({self.model}) with the encoding {self.weights[:8]}"
        settings = "".join(f", {name}={value!r}" for name, value in self.settings)
        return f"{self.kind}({self.model!r}{settings}) with weights {self.weights[:8]}"


def are_names(columns: tuple[str, ...]) -> bool:
    """Whether these are a table's, and not just the numbers that pandas gives the columns of an array."""
    return columns != tuple(map(str, range(len(columns))))


NO_EXTRACTOR, PIXELS, BYTES = Description("none"), Description("pixels"), Description("bytes")


@dataclass(frozen=True)
class Layout:
    """The form of one sample. Integers of shape (n,) are category labels, and only tables have `columns`.

    A row with a `condition` is flat, and ends with that.
    """

    shape: tuple[int, ...] = ()
    is_labels: bool = False
    columns: tuple[str, ...] = ()
    extractor: Description = NO_EXTRACTOR
    condition: Layout | None = None

    @classmethod
    def of(cls, batch: Tensor, columns: tuple[str, ...] = ()) -> Layout:
        origin = BYTES if batch.dtype == torch.uint8 and batch.ndim > 2 else NO_EXTRACTOR
        return cls(tuple(batch.shape[1:]), batch.ndim == 1 and not batch.is_floating_point(), columns, origin)

    def annotations(self) -> dict[str, Any]:
        """What the rows themselves do not show, for a JSON file."""
        return {"columns": self.columns, "extractor": self.extractor.to_dict()}

    def annotated(self, annotations: Mapping[str, Any]) -> Layout:
        columns, extractor = tuple(annotations["columns"]), Description.from_dict(annotations["extractor"])
        return replace(self, columns=columns, extractor=extractor)

    @property
    def has_names(self) -> bool:
        return are_names(self.columns)

    @property
    def sample_width(self) -> int:
        return math.prod(self.shape)

    @property
    def width(self) -> int:
        if self.condition is None:
            return self.sample_width
        return self.sample_width + (_WORDS_OF_A_LABEL if self.condition.is_labels else self.condition.width)

    @property
    def _cuts(self) -> set[int]:
        """Where the axes cut a flat row. Flattening some axes only takes cuts away, and swapping two moves one."""
        return set(accumulate(self.shape, mul)) - {1}

    def __str__(self) -> str:
        if self.is_labels:
            return "category labels"
        shape = f" and shape {self.shape}" if len(self.shape) > 1 else ""
        return f"rows of width {self.sample_width}{shape}" + (
            f" from {self.extractor}" if self.extractor.is_built_in else ""
        )

    def joined(self, other: Layout, place: str, other_place: str) -> Layout:
        """The layout that describes both, with the columns in this one's order. It raises if there is none."""
        if other == self:
            return self
        self.extractor.require_like(other.extractor, place, other_place)
        if self.columns and other.columns and set(self.columns) != set(other.columns):
            lacking = {
                other_place: set(self.columns) - set(other.columns),
                place: set(other.columns) - set(self.columns),
            }
            lacks = [f"{where} lacks {sorted(names)}" for where, names in lacking.items() if names]
            raise ValueError(f"Columns are matched by name, but {' and '.join(lacks)}. Select or rename them alike.")
        mismatch = f"Samples must be alike, but {place} has {self} and {other_place} has {other}."
        if (self.is_labels, self.sample_width) != (other.is_labels, other.sample_width):
            raise ValueError(f"{mismatch} Give them one size, or map them to rows with one `feature`.")
        if not (self._cuts <= other._cuts or self._cuts >= other._cuts):
            raise ValueError(f"{mismatch} Put their axes in one order with `permute`.")
        shape = other.shape if other._cuts > self._cuts else self.shape
        extractor = other.extractor if other.extractor.is_built_in or self.extractor == NO_EXTRACTOR else self.extractor
        condition = self._joined_condition(other, place, other_place)
        return Layout(shape, self.is_labels, self.columns or other.columns, extractor, condition)

    def _joined_condition(self, other: Layout, place: str, other_place: str) -> Layout | None:
        if self.condition and other.condition:
            return self.condition.joined(other.condition, f"the condition of {place}", f"that of {other_place}")
        if self.condition or other.condition:
            having, lacking = (place, other_place) if self.condition else (other_place, place)
            raise ValueError(
                f"All samples need a `condition` if any has one, but {having} has one and {lacking} has none."
            )
        return None

    def arranged(self, batch: Tensor, own: Layout) -> Tensor:
        """A batch of its `own` layout with its columns in this one's order. Without names, they are taken to be."""
        if self.condition and own.condition and (self.columns, self.condition) != (own.columns, own.condition):
            samples, conditions = batch.tensor_split([self.sample_width], 1)
            return torch.cat([self._in_order(samples, own), self.condition._in_order(conditions, own.condition)], 1)
        return self._in_order(batch, own)

    def _in_order(self, batch: Tensor, own: Layout) -> Tensor:
        if not (own.columns and self.columns) or own.columns == self.columns:
            return batch
        places = {name: place for place, name in enumerate(own.columns)}
        return batch.reshape(len(batch), -1)[:, [places[name] for name in self.columns]]


def common_layout(layouts: Mapping[str, Layout]) -> Layout:
    """The layout that describes all of these, which are named by where they are. It raises if there is none."""
    place, common = next(iter(layouts.items()), ("", Layout()))
    for other_place, other in layouts.items():
        joined = common.joined(other, place, other_place)
        place, common = place if joined == common else other_place, joined
    return common
