"""Several ranks against one process, on real gloo groups."""

from contextlib import nullcontext
from unittest import mock

import pandas as pd
import pytest
import torch
import torch.distributed as dist
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from torchmetrics.utilities.distributed import gather_all_tensors

from tests.helpers.encoders import GaussianEncoder
from tests.helpers.kinds import FI, PAIRED, ROUNDING, normal, noted
from tests.helpers.on_ranks import assert_all_equal, raised, shard
from torchmetrics_frontier._runtime import collectives


@settings(max_examples=4)
@given(
    seed=st.integers(0, 1000),
    shares=st.lists(st.sampled_from([0, 1, 5]), min_size=3, max_size=3),
    batch=st.integers(7, 99),
)
def test_any_split_gives_the_one_process_value(kind, ranks, seed, shares, batch):
    first, second = kind.data(seed=seed)
    weights = torch.tensor(shares[: ranks.size]) + 1e-9
    owners = torch.multinomial(weights, 300, replacement=True, generator=torch.Generator().manual_seed(seed))

    def task(rank):
        metric = kind.make()
        for start in range(0, int((owners == rank).sum()), batch):
            kind.feed(metric.update, *(rows[owners == rank][start : start + batch] for rows in (first, second)))
        return metric.compute()

    assert_all_equal(ranks.run(task), kind.expected(first, second), kind)


def test_ranks_with_one_side_or_no_rows(two_sample, ranks):
    data, last = two_sample.data(), ranks.size - 1

    def task(rank):
        metric = two_sample.make()
        if rank >= last - 1:
            metric.update(data[last - rank], real=rank == last)
        return metric.compute()

    assert_all_equal(ranks.run(task), two_sample.expected(*data), two_sample)


@pytest.mark.parametrize("case", ["more rows than the fit takes", "paired", "labels"])
def test_the_learned_report_and_scores_are_those_of_one_process(groups, case):
    real, fake = normal(2, 12_000 if case.startswith("more") else 1000, 20)
    fake = 0.9 * (0.96 * real + 0.28 * fake if case == "paired" else fake)
    if case == "labels":
        real, fake = 2 * (100 * real[:, 0]).long(), (200 * fake[:, 0]).long()

    def outcome(real, fake):
        metric = FI.fed(real, fake)
        return metric.report(), [scores.tolist() for scores in metric.scores()]

    alone, scores = outcome(real, fake)
    for rank, (report, local) in enumerate(groups[2].run(lambda rank: outcome(real[rank::2], fake[rank::2]))):
        assert alone.coarse < report.sharp
        assert report.by_blur == pytest.approx(alone.by_blur, abs=ROUNDING)
        assert (report.p_value, report.stderr) == (alone.p_value, pytest.approx(alone.stderr, rel=0.02))
        assert local == [pytest.approx(side[rank::2], abs=0.01) for side in scores]
        worst = [fake[holder + 2 * position].tolist() for holder, position in report.least_realistic]
        assert worst == [fake[position].tolist() for _, position in alone.least_realistic]


@pytest.mark.parametrize("case", ["few distinct rows", "collapsed", "wide"])
def test_copies_of_a_row_get_the_same_noise_on_any_ranks(groups, case):
    real, fake = normal(2, 1500, 500 if case == "wide" else 3)
    if case == "few distinct rows":
        real, fake = real.sign(), (fake + 0.3).sign()
    else:
        fake[:900] = fake[:30].repeat(30, 1)
    order = normal(1500, seed=3).argsort()
    values = groups[3].run(lambda rank: FI.fed(real[order][rank::3], fake[order][rank::3]).compute())
    assert_all_equal(values, FI.expected(real, fake))


def test_a_rank_that_repeats_another_still_gets_its_scores(groups):
    scores = groups[2].run(lambda _: noted(FI.fed(*FI.data()).scores)[0][1].tolist())
    assert scores == [pytest.approx(FI.fed(*FI.data()).scores()[1].tolist(), abs=0.01)] * 2


@pytest.mark.parametrize("quantizer", ["classifier", "knn", "lattice", "categories", KMeans(8)], ids=str)
def test_every_quantizer_gives_the_one_process_value(groups, quantizer):
    data = [(3 * rows[:, :2]).round() for rows in FI.data()]
    values = groups[2].run(lambda rank: FI.fed(*shard(data, rank, 2), quantizer=quantizer).compute())
    assert_all_equal(values, FI.expected(*data, quantizer=quantizer))


@pytest.mark.parametrize(
    "options",
    [{"encoder": lambda: GaussianEncoder(6, 6)}, {"generator": lambda z: z + torch.randn_like(z) / 2}],
    ids=list,
)
def test_gilbo_encoders_and_diagnostics_agree_on_all_ranks(groups, options):
    def task(rank):
        metric = PAIRED.fed(*shard(PAIRED.data(), rank, 2), **options)
        return metric.compute(), metric.calibration().observed.tolist(), metric.consistency(torch.sin).samples.tolist()

    first, second = groups[2].run(task)
    assert first == second
    assert_all_equal([first[0]], PAIRED.expected(*PAIRED.data(), **options), PAIRED)


def test_only_some_ranks_update_after_a_compute(kind, ranks):
    size, (first, second) = ranks.size, kind.data()

    def task(rank):
        metric = kind.fed(*shard((first[:200], second[:200]), rank, size))
        metric.compute()
        if rank == 1:
            kind.feed(metric.update, first[200:], second[200:])
        return metric.compute()

    assert_all_equal(ranks.run(task), kind.expected(first, second), kind)


def test_a_nan_row_on_one_rank_is_nan_on_all(kind, ranks):
    def task(rank):
        first, second = kind.data(seed=rank)
        first[0] *= torch.nan if rank == 1 else 1
        return noted(kind.fed(first, second).compute)

    for value, (note,) in ranks.run(task):
        assert value.isnan()
        assert "1 of" in note


@pytest.mark.parametrize("mistake", ["width", "seed"])
def test_one_ranks_mistake_raises_on_all_and_the_next_call_works(kind, ranks, mistake):
    if mistake == "seed" and not kind.with_seed(0):
        pytest.skip("it has no seed")

    def task(rank):
        data = [rows[:, : 4 if rank == 1 and mistake == "width" else 6] for rows in kind.data(seed=rank)]
        error = raised(kind.fed(*data, **kind.with_seed(rank * (mistake == "seed"))).compute)
        return error, kind.fed(*kind.data(seed=rank)).compute().isfinite()

    errors, recovered = zip(*ranks.run(task), strict=True)
    assert len(set(errors)) == 1
    assert mistake in errors[0][1]
    assert all(recovered)


class Failing:
    def __init__(self, step):
        self.step = step

    def fit(self, rows):
        if self.step == "fit":
            raise ZeroDivisionError("in fit")

    def predict(self, rows):
        if dist.get_rank() == 1:
            raise ZeroDivisionError("in predict")
        return rows[:, 0] > 0


@pytest.mark.parametrize("step", ["fit", "predict"])
def test_a_failure_on_one_rank_is_the_same_error_on_all(ranks, step):
    errors = ranks.run(lambda rank: raised(FI.fed(*FI.data(seed=rank), quantizer=Failing(step)).compute))
    assert set(errors) == {(ZeroDivisionError, f"in {step}")}


@pytest.mark.parametrize("step", ["Folds.deal", "Passes.sums", "Model.scorers", "Passes.ask", "Folds.as_fed"])
def test_a_failure_in_the_learner_on_one_rank_is_the_same_error_on_all(groups, step):
    def task(rank):
        failing = mock.patch(f"torchmetrics_frontier.quantizers.learned.learner.{step}", side_effect=ZeroDivisionError)
        with failing if rank else nullcontext():
            return raised(FI.fed(*FI.data(seed=rank)).compute)[0]

    assert groups[2].run(task) == [ZeroDivisionError] * 2


@pytest.mark.parametrize("extra", [0, 20])
def test_a_repeated_shard_counts_once(kind, ranks, extra):
    def task(rank):
        return noted(kind.fed(*(rows[: 300 - extra * (rank != 1)].roll(rank, 0) for rows in kind.data())).compute)

    values, notes = zip(*ranks.run(task), strict=True)
    assert_all_equal(values, kind.expected(*kind.data()), kind)
    assert all(len(note) == 1 and "global_rank" in note[0] for note in notes)


def test_a_rank_that_shares_most_rows_keeps_its_own(groups):
    real, fake = normal(1450, 4), normal(1450, 4, seed=1)
    fake[1000:] += 4

    def task(rank):
        metric = FI.fed(real[rank::2], fake[450:] if rank else fake[:1000])
        return noted(metric.report)[0], len(metric.scores()[1])

    alone = FI.fed(real, fake).report()
    for report, num_scores in groups[2].run(task):
        assert (report.value, report.num_fake, num_scores) == (pytest.approx(alone.value, abs=ROUNDING), 1450, 1000)
        assert report.stderr == pytest.approx(alone.stderr, rel=0.02)
    assert alone.value > 0.1


STRATIFIED = torch.arange(100).repeat_interleave(2 * (5 + torch.arange(100) % 7))


@pytest.mark.parametrize(
    "rows",
    [
        STRATIFIED,
        torch.eye(100)[STRATIFIED],
        normal(100, 8)[STRATIFIED],
        torch.eye(200).repeat_interleave(2, 0),
    ],
    ids=["labels", "one-hot", "embedded", "one of each"],
)
@pytest.mark.parametrize("shuffled", [False, True])
def test_stratified_shards_are_never_taken_for_repeats(groups, rows, shuffled):
    def task(rank):
        part = rows[rank::2]
        part = part[normal(len(part), seed=rank).argsort()] if shuffled else part
        report = FI.fed(part, part).report()
        return report.num_real, report.num_fake

    assert groups[2].run(task) == [(len(rows), len(rows))] * 2


def test_labels_drawn_with_one_seed_count_once(groups):
    real, fake = (30 * normal(2, 2000)).long()
    values = groups[2].run(lambda rank: noted(FI.fed(real[rank::2], fake).compute)[0])
    assert_all_equal(values, FI.expected(real, fake))


def test_ranks_agree_on_the_origin_and_the_order_of_columns(groups):
    real, fake = (pd.DataFrame(rows.double().numpy() + 1.7e9, columns=list("abcdef")) for rows in FI.data())

    def task(rank):
        return FI.fed(*(table.iloc[rank::2, :: 1 - 2 * rank] for table in (real, fake))).compute()

    assert_all_equal(groups[2].run(task), FI.expected(real, fake))


def test_ranks_with_swapped_axes_raise_together(groups):
    errors = groups[2].run(lambda rank: raised(FI.fed(*normal(2, 50, 2 + rank, 3 - rank, seed=rank)).compute))
    assert len(set(errors)) == 1
    assert "(2, 3) and `real` on rank 1 has rows of width 6 and shape (3, 2)" in errors[0][1]


@pytest.mark.parametrize(
    ("backends", "wire"), [("cuda:nccl", "cuda:1"), ("cpu:gloo,cuda:nccl", "cpu"), ("xpu:xccl", "xpu")]
)
def test_messages_leave_from_the_metrics_device_if_the_backend_needs_one(backends, wire):
    with mock.patch.object(dist, "get_backend_config", return_value=backends):
        assert collectives._wire(None, torch.device("cuda:1")) == torch.device(wire)


def test_objects_are_sent_with_the_metrics_device_as_the_current_one(groups):
    def task(rank):
        with (
            mock.patch.object(dist, "get_backend_config", return_value="cuda:nccl"),
            mock.patch("torch.cuda.device") as on,
        ):
            world = collectives.connect(torch.device("cpu"), torch.device("cuda", rank), None, None)
            return (
                world.gather(lambda: rank),
                world.reduce(lambda: 1, sum),
                [str(*call.args) for call in on.call_args_list],
            )

    assert groups[2].run(task) == [([0, 1], 2, [f"cuda:{rank}"] * 3) for rank in range(2)]


def test_each_rank_feeding_the_whole_reference_set(ranks):
    size, (real, fake) = ranks.size, FI.data(6000)
    values = ranks.run(lambda rank: noted(FI.fed(real, fake[rank::size]).compute)[0])
    assert_all_equal(values, FI.expected(real, fake))


def test_real_rows_fed_on_one_rank_replace_those_kept_on_all(two_sample, ranks):
    size, (real, fake) = ranks.size, two_sample.data()

    def task(rank):
        metric, values = two_sample.fed(*two_sample.data(seed=rank + 1), reset_real_features=False), []
        for epoch in range(2):
            metric.reset()
            if (rank, epoch) == (1, 0):
                metric.update(real, real=True)
            metric.update(fake[rank::size], real=False)
            values.append(metric.compute())
        return values

    assert_all_equal(
        [value for values in ranks.run(task) for value in values], two_sample.expected(real, fake), two_sample
    )


def test_without_syncing_no_collective_runs(kind, ranks):
    def task(rank):
        data = kind.data(seed=rank)
        with mock.patch.object(dist, "all_gather_object", side_effect=AssertionError):
            return float(kind.fed(*data, sync_on_compute=False).compute()), kind.expected(*data)

    for rank, values in enumerate(ranks.run(task)):
        assert values == pytest.approx([kind.expected(*kind.data(seed=rank))] * 2, abs=1e-5)


def test_sync_context_and_sync_are_honoured(kind, groups):
    def task(rank):
        metric = kind.fed(*shard(kind.data(), rank, 2), sync_on_compute=False)
        local = metric.compute()
        with metric.sync_context():
            in_context = metric.compute()
        assert metric.compute() == local != in_context
        metric = kind.fed(*shard(kind.data(), rank, 2), compute_on_cpu=True)
        metric.sync()
        synced = metric.compute()
        metric.unsync()
        return in_context, synced

    assert_all_equal([value for pair in groups[2].run(task) for value in pair], kind.expected(*kind.data()), kind)


def test_a_process_group_is_honoured(kind, groups):
    def task(rank):
        group = dist.new_group([1, 2])
        return kind.fed(*shard(kind.data(), rank - 1, 2), process_group=group).compute() if rank else None

    assert_all_equal(groups[3].run(task)[1:], kind.expected(*kind.data()), kind)


def test_all_traffic_goes_through_dist_sync_fn(kind, groups):
    def task(rank):
        with mock.patch.object(dist, "all_gather_object", side_effect=AssertionError):
            return kind.fed(*shard(kind.data(), rank, 2), dist_sync_fn=gather_all_tensors).compute()

    assert_all_equal(groups[2].run(task), kind.expected(*kind.data()), kind)


def test_traffic_does_not_grow_with_the_rows(groups):
    def task(rank):
        sent = []

        def counting(tensor, group):
            sent[-1] += tensor.nbytes
            return gather_all_tensors(tensor, group)

        for n in (5000, 100_000):
            sent.append(0)
            FI.fed(*FI.data(n, seed=rank), num_clusters=50, num_runs=2, dist_sync_fn=counting).compute()
        return sent

    small, large = groups[2].run(task)[0]
    assert large < 1.1 * small


def test_class_balanced_labels_are_not_taken_for_a_repeated_shard(groups):
    real, fake = torch.arange(100).repeat_interleave(50), (normal(5000).abs() * 30).long()
    assert_all_equal(
        groups[2].run(lambda rank: FI.fed(*shard((real, fake), rank, 2)).compute()), FI.expected(real, fake)
    )
