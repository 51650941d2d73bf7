"""Features as users get them: extracted rows that can also be made from any source."""

from typing import Any

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier.data.extracted import Extracted
from torchmetrics_frontier.data.groups import with_groups
from torchmetrics_frontier.data.sources import open_source


class Features(Extracted):
    """The rows of some samples, and a description of the extractor that made them.

    They are accepted wherever samples are, and skip the extractor there. Rows of two different built-in extractors, or
    of one with different settings, raise an error instead of being compared. Slicing gives a part of them.

    Args:
        rows: Rows that you have extracted yourself, as a tensor, array or table of shape (n, ...).
        condition: An integer or a string as each row's label, or a vector for each. `FrontierIntegral` and
            `DivergenceFrontier` use them wherever they get these features, and other metrics leave them aside.
        group: An integer or a string for each row, equal for those that belong together, as in `update`.

    Example:
        >>> import torch
        >>> Features.extract(torch.zeros(100, 3, 8, 8), lambda images: images.mean((2, 3)))[:10]
        Features(10 rows of width 3, from the function <lambda>)
    """

    @classmethod
    def extract(
        cls,
        source: Any,
        feature: Any = None,
        *,
        field: str | int | None = None,
        condition: Any = None,
        classes: bool = False,
        group: Any = None,
        batch_size: int = 256,
    ) -> Features:
        """Read a source in batches, and keep only its features, on the CPU.

        Args:
            source: An array, a list, a `Dataset`, a `DataLoader` or other iterable of batches, a folder of images, or
                a `.npy`, `.npz`, `.txt` or `.jsonl` file.
            feature: A callable or module that maps a batch to rows. With `None` the samples are the features.
            field: The key of the samples in JSON records, in dicts, or among the arrays of a `.npz` file. For items
                such as (input, target), their index.
            condition: Each sample's label or vector, or `Features` that were extracted from the conditions.
            classes: Whether to take a folder's subfolders as the labels.
            group: An integer or a string for each sample, equal for those that belong together.
            batch_size: The most samples that `feature` gets at once.

        Returns:
            One row for each sample, in the order of the source.
        """
        opened = open_source(source, "source", field)
        if arguments.flag("classes", classes):
            if condition is not None:
                raise ValueError("`classes=True` takes the conditions from the subfolders. Leave out `condition`.")
            opened.use_classes()
        (rows,) = opened.extract([feature], batch_size, CPU)
        features = cls.from_rows(with_groups(rows, group, "group"))
        features.listing = opened.listing()
        return features.with_condition(opened.condition if condition is None else condition)
