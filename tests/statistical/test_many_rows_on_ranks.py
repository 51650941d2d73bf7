"""Many or repeating rows, on several ranks against one."""

import pytest
import torch

from tests.helpers.kinds import FI, normal
from tests.helpers.on_ranks import assert_all_equal, shard


@pytest.mark.parametrize("width", [3, 200])
def test_a_partial_sample_with_rows_repeated_across_ranks(ranks, width):
    size, real, fake = ranks.size, normal(9000, width), normal(9000, width, seed=1)
    fake[:3000], fake[3000:4000] = fake[0].clone(), fake[4000:4100].repeat(10, 1)
    reports = ranks.run(lambda rank: FI.fed(*shard((real, fake), rank, size)).report())
    alone = FI.fed(real, fake).report()
    assert_all_equal([report.value for report in reports], alone.value)
    assert reports[0] == reports[-1]
    assert reports[0].stderr == pytest.approx(alone.stderr, rel=0.02)
    assert (reports[0].p_value, alone.num_distinct_fake) == (alone.p_value, 5001)
    assert reports[0].num_distinct_fake == pytest.approx(5001, rel=0.02)
    assert {rank + size * position < 3000 for rank, position in reports[0].excess_cells[0].examples} == {True}


@pytest.mark.parametrize("distinct", [1, 10, 300, 3000])
def test_a_generator_with_few_outputs_is_not_taken_for_a_repeated_shard(ranks, distinct):
    def task(rank):
        chosen = torch.randint(distinct, (1000,), generator=torch.Generator().manual_seed(rank * (distinct > 10)))
        return FI.fed(normal(1000, 4, seed=rank + 1), normal(distinct, 4)[chosen]).report().num_fake

    assert set(ranks.run(task)) == {1000 * ranks.size}
