"""Which extractor made some rows."""

from dataclasses import dataclass, field
from typing import Any

#: The kinds of images that no model has seen, by what users are told of them.
_SCALES = {"pixels": "pixels in [0, 1]", "bytes": "8-bit values as they are"}


@dataclass(frozen=True)
class Description:
    """Rows of two built-in extractors compare only if these agree, as far as both are known.

    Attributes:
        kind: "ImageFeatures" or "TextFeatures", "custom" for a user's function, or "none" for samples as they are.
            Among those, "pixels" are images that were scaled to [0, 1], and "bytes" are 8-bit ones that were not.
        model: A name or folder. It takes no part in comparisons, since one model can have several.
        weights: A checksum of the model's weights.
        settings: The options that change a sample's row, as pairs of name and value.
    """

    kind: str
    model: str = field(default="", compare=False)
    weights: str = ""
    settings: tuple[tuple[str, Any], ...] = ()

    @classmethod
    def of(cls, feature: Any) -> "Description":
        own = getattr(feature, "description", None)
        if isinstance(own, Description):
            return own
        return cls("none") if feature is None else cls("custom", getattr(feature, "__name__", type(feature).__name__))

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Description":
        return cls(fields["kind"], fields["model"], fields["weights"], tuple(fields["settings"].items()))

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"settings": dict(self.settings)}

    @property
    def is_built_in(self) -> bool:
        return bool(self.weights)

    @property
    def is_scale(self) -> bool:
        return self.kind in _SCALES

    def require_like(self, other: "Description", place: str, other_place: str) -> None:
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
        settings = "".join(f", {name}={value!r}" for name, value in self.settings)
        return f"{self.kind}({self.model!r}{settings}) with weights {self.weights[:8]}"


NO_EXTRACTOR, PIXELS, BYTES = Description("none"), Description("pixels"), Description("bytes")
