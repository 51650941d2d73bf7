"""State that lasts."""

import pandas as pd
import pytest
import torch

from tests import ROOT
from tests.helpers.kinds import FI, PAIRED, normal, noted
from tests.helpers.states import loaded, saved


def test_no_checkpoint_key_by_default(kind):
    assert not kind.fed(*kind.data()).state_dict()


def test_a_loaded_state_replaces_the_rows_and_the_cached_value(kind):
    first, second = kind.data()
    state = saved(kind.fed(first[:200], second[:200]))
    used = kind.fed(*kind.data(seed=1))
    used.compute()
    for metric in (used, kind.make()):
        assert loaded(metric, state).compute() == kind.expected(first[:200], second[:200])
        kind.feed(metric.update, first[200:], second[200:])
        assert metric.compute() == kind.expected(first, second)


def test_kept_rows_are_still_replaceable_after_loading():
    metric = FI.fed(*FI.data(), reset_real_features=False)
    metric.reset()
    metric = loaded(FI.make(reset_real_features=False), saved(metric))
    FI.feed(metric.update, *FI.data(100))
    assert metric.report().num_real == 100


def test_format_1_opens():
    states = torch.load(ROOT / "tests/data" / "state_v1.pt", weights_only=True)
    assert loaded(FI.make(), states["labels"]).compute() == pytest.approx(0.228173574101, abs=1e-9)
    for kind, name, keys in ((FI, "rows", ("0.real", "0.fake")), (PAIRED, "pairs", ("0.samples", "0.latents"))):
        assert loaded(kind.make(), states[name]).compute() == kind.expected(*(states[name][key] for key in keys))


def test_format_1_opens_whole_even_with_sides_that_can_no_longer_be_compared():
    state = torch.load(ROOT / "tests/data" / "state_v1.pt", weights_only=True)["rows"]
    state |= {"0.real": normal(50, 2, 3), "0.fake": normal(50, 3, 2)}
    metric = loaded(FI.make(), state)
    assert metric.metric_state["fake"][0].equal(state["0.fake"])
    with pytest.raises(ValueError, match=r"\(2, 3\).*\(3, 2\)"):
        metric.compute()


def test_format_2_opens_with_its_precision_and_column_names():
    state = torch.load(ROOT / "tests/data" / "state_v2.pt", weights_only=True)
    metric = loaded(FI.make(), state)
    sides = (pd.DataFrame(rows.numpy(), columns=["a", "b"]) for rows in (state["0.real"], state["0.fake"].flip(1)))
    assert metric.compute() == FI.fed(*sides).compute() > 0.5
    with pytest.raises(ValueError, match="größe"):
        metric.update(pd.DataFrame({"time": [1.0], "size": [1.0]}), real=True)


def test_batches_of_several_dtypes_and_shapes_are_saved_without_loss():
    metric = FI.make()
    for batch in (torch.zeros(2, 6), torch.full((2, 2, 3), 2**30 + 1)):
        metric.update(batch, real=True)
    (rows,) = loaded(FI.make(), saved(metric)).metric_state["real"]
    assert (rows.shape, int(rows.max())) == ((4, 2, 3), 2**30 + 1)


def test_a_newer_or_foreign_state_is_refused_and_changes_nothing(kind):
    metric = kind.fed(*kind.data())
    with pytest.raises(ValueError, match=r"format version 4.*Upgrade"):
        loaded(metric, saved(kind.make()) | {"0.format_version": torch.tensor(4)})
    with pytest.raises(ValueError, match="another kind of metric"):
        loaded(metric, saved((FI if kind.is_paired else PAIRED).make()))
    assert metric.compute() == kind.expected(*kind.data())


def test_one_ranks_state_never_passes_for_all(kind, ranks):
    size, expected = ranks.size, pytest.approx(kind.expected(*kind.data()), abs=max(1e-6, kind.tolerance))
    states = ranks.run(lambda rank: saved(kind.fed(*(rows[rank::size] for rows in kind.data()))))

    assert ranks.run(lambda rank: float(loaded(kind.make(), states[rank]).compute())) == [expected] * size
    alone = loaded(kind.make(), states[0])
    resaved = ranks.run(lambda _: saved(loaded(kind.make(), states[0])))
    outcomes = [noted(alone.compute), *ranks.run(lambda rank: noted(loaded(kind.make(), resaved[rank]).compute))]
    for value, (note,) in outcomes:
        assert value.isnan()
        assert "not restored" in note
    for state in states[1:]:
        alone.merge_state(loaded(kind.make(), state))
    assert float(alone.compute()) == expected


def test_an_empty_state_from_several_ranks_resumes_cleanly(kind, groups):
    metric = loaded(kind.make(), groups[2].run(lambda _: saved(kind.make()))[0])
    kind.feed(metric.update, *kind.data())
    assert metric.compute() == kind.expected(*kind.data())


def test_saved_states_can_be_merged(kind):
    first, second = kind.data()
    merged = kind.fed(first[:100], second[:100])
    other = kind.fed(first[100:], second[100:])
    other.persistent(True)
    merged.merge_state(other.state_dict())
    assert merged.compute() == kind.expected(first, second)


def test_the_formats_with_ids_open():
    state, ids = torch.load(ROOT / "tests/data/state_v3.pt", weights_only=True), [f"clip {i // 2}" for i in range(40)]
    expected = FI.expected(state["0.real"], state["0.fake"], real_group=ids, fake_group=torch.arange(40) // 4)
    assert loaded(FI.make(), state).compute() == expected
    assert (
        FI.expected(ROOT / "tests/data/features_v2.npz", state["0.fake"], fake_group=torch.arange(40) // 4) == expected
    )
