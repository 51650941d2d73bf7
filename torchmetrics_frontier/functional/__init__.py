"""The metrics as functions of arrays or counts, and the theory behind them."""

from torchmetrics_frontier.estimation.bounds import (
    add_constant_error_rate,
    distribution_error_bound,
    expected_missing_mass,
    frontier_error_rate,
    high_probability_error_bound,
    oracle_partition,
    plug_in_error_bound,
    plug_in_error_rate,
    suggested_num_clusters,
)
from torchmetrics_frontier.functional.counts import (
    divergence_frontier_from_counts,
    f_divergence_from_counts,
    frontier_integral_from_counts,
    frontier_integral_stderr_from_counts,
    mauve_from_counts,
    missing_mass_from_counts,
    prd_from_counts,
)
from torchmetrics_frontier.functional.samples import (
    copy_rate,
    divergence_frontier,
    frontier_integral,
    gilbo,
    mauve,
    prd,
)

__all__ = [
    "add_constant_error_rate",
    "copy_rate",
    "distribution_error_bound",
    "divergence_frontier",
    "divergence_frontier_from_counts",
    "expected_missing_mass",
    "f_divergence_from_counts",
    "frontier_error_rate",
    "frontier_integral",
    "frontier_integral_from_counts",
    "frontier_integral_stderr_from_counts",
    "gilbo",
    "high_probability_error_bound",
    "mauve",
    "mauve_from_counts",
    "missing_mass_from_counts",
    "oracle_partition",
    "plug_in_error_bound",
    "plug_in_error_rate",
    "prd",
    "prd_from_counts",
    "suggested_num_clusters",
]
