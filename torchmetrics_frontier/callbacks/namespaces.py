"""Lightning comes in two namespaces, `lightning.pytorch` and `pytorch_lightning`, each with classes of its own."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

import pytorch_lightning

if TYPE_CHECKING or find_spec("lightning") is None:
    Callback = pytorch_lightning.Callback
else:
    import lightning.pytorch

    class Callback(pytorch_lightning.Callback, lightning.pytorch.Callback):
        """Each namespace accepts only its own callbacks."""


def is_a(instance: object, *names: str) -> bool:
    """By the name of its class, in either namespace."""
    return any(kind.__name__ in names for kind in type(instance).__mro__)
