"""The linear algebra that the quantizers and GILBO's encoder share."""

from torchmetrics_frontier._runtime.linalg.axes import leading_subspace, principal_axes
from torchmetrics_frontier._runtime.linalg.groups import (
    group_counts,
    group_means,
    group_products,
    group_squares,
    group_sums,
    sign_groups,
    stable_order,
)
from torchmetrics_frontier._runtime.linalg.neighbours import (
    FARTHEST,
    RESOLUTION_OF_FLOAT32,
    argmin,
    as_queries,
    as_targets,
    nearest,
)
from torchmetrics_frontier._runtime.linalg.products import product
from torchmetrics_frontier._runtime.linalg.quantiles import centre_and_spread, quantile

__all__ = [
    "FARTHEST",
    "RESOLUTION_OF_FLOAT32",
    "argmin",
    "as_queries",
    "as_targets",
    "centre_and_spread",
    "group_counts",
    "group_means",
    "group_products",
    "group_squares",
    "group_sums",
    "leading_subspace",
    "nearest",
    "principal_axes",
    "product",
    "quantile",
    "sign_groups",
    "stable_order",
]
