"""Lets mkdocstrings read the heading "Example:", which torchmetrics' style uses, as that of a doctest."""

from typing import Any

import griffe


class DocstringExamples(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")
