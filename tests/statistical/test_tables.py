"""Real synthesizers, and faults that were planted in real tables and texts."""

from itertools import pairwise

import numpy as np
import pytest

from benchmarks import planted
from benchmarks.planted import adult, with_ids_dates_and_gaps
from benchmarks.tables import halves, richer_adult
from torchmetrics_frontier import compare, explain, functional

pytestmark = pytest.mark.filterwarnings("ignore:The columns .* are left out")
needs_adult = pytest.mark.skipif(not planted.ADULT, reason="needs the folder $ADULT")


@needs_adult
def test_the_synthesizers_come_in_their_published_order():
    table = compare(adult("real"), {name: adult(name) for name in ("gaussian_copula", "ctgan", "synthpop")})
    assert table.ranking == ["synthpop", "ctgan", "gaussian_copula"]
    assert all((gap := table.difference(b, a)).value > 2 * gap.stderr for a, b in pairwise(table.ranking))


@needs_adult
def test_a_held_out_table_is_perfect_with_ids_dates_and_gaps():
    sides = [with_ids_dates_and_gaps(adult(name), np.random.default_rng(n)) for n, name in enumerate(("real", "train"))]
    assert functional.frontier_integral(*sides) < 0.003


@needs_adult
@pytest.mark.parametrize("name", planted.TABLE_FAULTS)
def test_a_fault_in_a_table_is_the_first_finding(name):
    (real, fake), fault = halves(richer_adult(), 0), planted.TABLE_FAULTS[name]
    assert fault.is_in(explain(real, fault.plant(fake, np.random.default_rng(0)))[0].subject)


@pytest.mark.skipif(not planted.WIKITEXT, reason="needs the file $WIKITEXT")
@pytest.mark.parametrize("name", planted.TEXT_FAULTS)
def test_a_fault_in_texts_is_the_first_finding(name):
    (real, fake), fault = halves(planted.human_texts(), 0), planted.TEXT_FAULTS[name]
    assert fault.is_in(explain(real, fault.plant(fake, np.random.default_rng(0)))[0].subject, of_texts=True)
