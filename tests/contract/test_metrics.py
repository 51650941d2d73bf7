"""What every metric owes to torchmetrics and to the training run, in one process."""

import copy
import dataclasses
import importlib.metadata
import inspect
import json
import math
import pickle
import random
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torchmetrics import Metric, MetricCollection
from torchmetrics.wrappers import FeatureShare, MetricTracker
from tqdm import tqdm

import torchmetrics_frontier
from tests.helpers.kinds import BALLS, COPIES, FI, KINDS, PAIRED, TRAIN, TWO_SAMPLE, normal, noted
from tests.helpers.modules import Extractor
from torchmetrics_frontier import MAUVE, DivergenceFrontier, FrontierIntegral, Renyi, functional, reports
from torchmetrics_frontier._runtime.isolation import plain_float32
from torchmetrics_frontier.data import source
from torchmetrics_frontier.gilbo.encoders import training
from torchmetrics_frontier.metrics.base import RowMetric
from torchmetrics_frontier.two_sample.presets import FrontierPreset


@pytest.fixture
def fits(monkeypatch):
    """Gains an entry for each fit."""
    calls, fit = [], RowMetric._fit_current_rows
    monkeypatch.setattr(RowMetric, "_fit_current_rows", lambda *arguments: calls.append(1) or fit(*arguments))
    return calls


def test_the_suite_covers_every_public_metric():
    public = [getattr(torchmetrics_frontier, name) for name in torchmetrics_frontier.__all__]
    assert {item for item in public if isinstance(item, type) and issubclass(item, Metric)} == {k.cls for k in KINDS}


def test_import_loads_neither_lightning_nor_scikit_learn():
    before = "import sys, torchmetrics; before = set(sys.modules); import torchmetrics_frontier"
    code = f"{before}; print({{'lightning', 'pytorch_lightning', 'sklearn'}} & (set(sys.modules) - before))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.filterwarnings("ignore:.*The value is NaN")
def test_reports_of_the_same_rows_are_equal_also_with_nan(kind):
    scored, unscored = (kind.fed(*kind.data(n)).report() for n in (100, 1))
    assert math.isnan(unscored.value)
    assert pickle.loads(pickle.dumps(unscored)) == unscored != scored


def test_forward_only_updates(kind):
    first, second = kind.data()
    metric = kind.make(dist_sync_on_step=True)
    for part in (slice(100), slice(100, None)):
        assert set(kind.feed(metric, first[part], second[part])) == {None}
    assert metric.compute() == kind.expected(first, second)


def test_rows_are_detached_compact_copies(kind):
    first, second = kind.data()
    buffer = torch.cat([first, torch.zeros(10_000, 6)]).requires_grad_()
    metric = kind.fed(buffer[:300], second)
    buffer.data.zero_()
    assert metric.compute() == kind.expected(first, second)
    for (batch,) in metric.metric_state.values():
        assert not batch.requires_grad
        assert batch.untyped_storage().nbytes() == 300 * 6 * 4


@pytest.mark.parametrize("cast", [nn.Module.half, lambda m: m.to(torch.bfloat16), lambda m: m.to(torch.float64)])
def test_casts_change_neither_state_nor_extractor(kind, cast):
    first, second = kind.data()
    metric = kind.fed(first[:100], second[:100], feature=Extractor())
    cast(nn.ModuleList([metric]))
    metric.set_dtype(torch.float16)
    kind.feed(metric.update, first[100:], second[100:])
    assert metric.compute() == kind.expected(first, second, feature=Extractor())


def test_global_precision_settings_change_nothing_and_are_left_alone(kind):
    first, second = kind.data()
    first = first.repeat(1, 30)
    second = second if kind.is_paired else second.repeat(1, 30)
    weight = normal(180, 180)
    kind = dataclasses.replace(kind, options={"train": TRAIN.repeat(1, 30)}) if kind is COPIES else kind
    expected = kind.expected(first, second, feature=lambda x: x @ weight)
    with torch.autocast("cpu"):
        metric = kind.fed(first, second, feature=lambda x: x @ weight)
    torch.set_default_dtype(torch.float64)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu"):
            assert metric.compute() == expected
            assert torch.is_autocast_enabled("cpu")
        with plain_float32():
            assert not torch.backends.cuda.matmul.allow_tf32
        assert (torch.get_default_dtype(), torch.get_float32_matmul_precision()) == (torch.float64, "medium")
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_float32_matmul_precision("highest")


def run_alone(code):
    """In a process of its own, since torch cannot put all of its settings back."""
    return subprocess.check_output([sys.executable, "-c", textwrap.dedent(code)], text=True, stderr=subprocess.STDOUT)


def test_precision_is_full_inside_and_goes_on_following_the_users_settings():
    output = run_alone("""
        import torch
        from torchmetrics_frontier._runtime.isolation import call_frozen, plain_float32

        def show(_=None):
            print(torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision)

        torch.backends.fp32_precision = "tf32"
        with plain_float32():
            show()
            call_frozen(show, None)
            show()
        show()
        torch.backends.fp32_precision = "ieee"
        print(torch.backends.cuda.matmul.fp32_precision)
    """)
    assert output.splitlines() == ["ieee ieee", "tf32 tf32", "ieee ieee", "tf32 tf32", "ieee"]


def test_convolutions_are_float32_inside_and_left_as_found():
    def uses_tf32():
        return torch.backends.cudnn.conv.fp32_precision == "tf32"

    with plain_float32():
        assert not uses_tf32()
    assert uses_tf32()


def test_warnings_point_at_the_callers_line(kind):
    data = kind.data(5)
    calls = kind.fed(*data).report, MetricCollection([kind.fed(*data)]).compute, lambda: kind.expected(*data)
    for call, file in zip(calls, (__file__, __file__, inspect.getfile(type(kind))), strict=True):
        with pytest.warns(torchmetrics_frontier.FrontierWarning) as caught:
            call()
        assert [warning.filename for warning in caught if "NaN" in str(warning.message)] == [file]


def test_no_progress_bar_is_drawn_into_a_file(capfd, monkeypatch):
    for module in (source, training):
        monkeypatch.setattr(module, "tqdm", lambda *arguments, **options: tqdm(*arguments, **options | {"delay": 0}))
    PAIRED.expected(*PAIRED.data())
    FI.expected(*FI.data(), feature=torch.sin, batch_size=8)
    assert capfd.readouterr() == ("", "")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_mauve_never_holds_all_distances():
    output = run_alone("""
        import torch
        from benchmarks.measuring import measure
        from torchmetrics_frontier.functional import mauve

        real, fake = torch.randn(2, 50_000, 64)
        print(measure(lambda: mauve(real, fake), 1).megabytes)
    """)
    assert float(output) < 400


def test_a_prd_report_prints_its_two_f_scores():
    real, fake = torch.arange(1000) % 4, torch.arange(1000) % 2
    metric = torchmetrics_frontier.PRD()
    FI.feed(metric.update, real, fake)
    # Precision is 1 and recall 1/2, which give 65/129 and 65/66.
    assert str(metric.report()).startswith("PRD: F₈ = 0.5039 (recall), F₁/₈ = 0.984")


def test_inference_mode_before_during_or_after(kind):
    first, second = kind.data()
    with torch.inference_mode():
        metric = kind.fed(first[:100] * 1, second[:100] * 1)
        assert metric.compute() == kind.expected(first[:100], second[:100])
    kind.feed(metric.update, first[100:], second[100:])
    assert metric.compute() == kind.expected(first, second)


def test_global_random_state_and_grad_mode_are_untouched(kind):
    def states():
        return pickle.dumps((torch.get_rng_state().tolist(), np.random.get_state(), random.getstate()))

    before = states()
    value = kind.fed(*kind.data()).report().value
    assert states() == before
    assert torch.is_grad_enabled()
    torch.rand(1)
    assert kind.expected(*kind.data()) == value
    # The copy rate draws only for its p-value, and to choose among very many rows.
    assert (kind.expected(*kind.data(), **kind.with_seed(1)) == value) == (kind in (COPIES, BALLS))


def test_merge_state_gives_the_value_of_all_rows(kind):
    first, second = kind.data()
    metric, *others = (kind.fed(a, b) for a, b in zip(first.chunk(3), second.chunk(3), strict=True))
    metric.compute()
    metric.merge_state(others[0])
    metric.merge_state(others[1].metric_state)
    with pytest.raises(ValueError, match="width 3"):
        metric.merge_state(kind.fed(first[:, :3], second[:, :3]))
    assert metric.compute() == kind.expected(first, second)
    assert others[0].compute() == kind.expected(first[100:200], second[100:200])


def test_an_error_in_compute_leaves_the_metric_usable(kind):
    metric = kind.make(distributed_available_fn=lambda: True)
    with pytest.raises(ValueError, match="was fed nothing"):
        metric.compute()
    kind.feed(metric.update, *kind.data())
    assert metric.compute() == kind.expected(*kind.data())


def test_a_side_never_fed_raises(two_sample):
    metric = two_sample.make()
    metric.update(normal(50, 2), real=True)
    with pytest.raises(ValueError, match="nothing as `fake`"):
        metric.compute()


def test_reset_starts_clean(kind):
    width = 6 if kind is COPIES else 3  # its training set stays
    metric = kind.fed(*(rows[:, :width] for rows in kind.data(seed=1)))
    metric.compute()
    metric.reset()
    kind.feed(metric.update, *kind.data())
    assert metric.compute() == kind.expected(*kind.data())


def test_kept_real_rows_are_replaced_and_never_pile_up(two_sample):
    real, fake = two_sample.data(120)
    metric = two_sample.fed(real[:40] + 9, fake, reset_real_features=False)
    for feeds_real in (True, True, False, False, True):
        metric.reset()
        for batch in real.split(50) if feeds_real else [real[:0]]:
            metric.update(batch, real=True)
        metric.update(fake, real=False)
        assert (metric.report().num_real, metric.compute()) == (120, two_sample.expected(real, fake))


def test_report_is_frozen_readable_and_costs_no_second_fit(kind, fits):
    metric = kind.fed(*kind.data())
    value, report = metric.compute(), metric.report()
    assert len(fits) == 1
    assert report.value == value
    assert kind.cls.__name__ in str(report)
    assert pickle.loads(pickle.dumps(report)).value == value
    with pytest.raises(dataclasses.FrozenInstanceError):
        report.value = 0


@pytest.mark.parametrize("duplicate", [Metric.clone, copy.deepcopy, lambda metric: pickle.loads(pickle.dumps(metric))])
def test_copies_are_independent(kind, duplicate):
    first, second = kind.data()
    original = kind.fed(first[:100], second[:100], feature=Extractor())
    before, twin = original.compute(), duplicate(original)
    kind.feed(twin.update, first[100:], second[100:])
    assert original.compute() == before
    kind.feed(original.update, first[200:], second[200:])
    assert twin.compute() == kind.expected(first, second, feature=Extractor())


def test_the_extractor_is_borrowed(kind):
    extractor = Extractor()
    owner = nn.ModuleList([kind.make(feature=extractor)]).train()
    assert (extractor.calls, list(owner.parameters()), dict(owner.state_dict())) == (0, [], {})
    kind.feed(owner[0].update, *kind.data())
    assert owner[0].compute() == kind.expected(*kind.data(), feature=lambda x: x @ extractor.weight)
    assert extractor.dropout.training
    owner.to("meta")
    assert extractor.weight.is_meta


def test_update_never_reads_a_value(kind):
    """A meta tensor has none, so anything that would wait for a GPU raises here."""
    metric = kind.make().to("meta")
    kind.feed(metric.update, *(rows.to("meta") for rows in kind.data()))
    assert all(batch.is_meta for (batch,) in metric.metric_state.values())


def test_past_the_limit_update_refuses_and_keeps_its_rows(kind):
    metric = kind.fed(*kind.data(), max_bytes=2 * 300 * 6 * 4)
    with pytest.raises(ValueError, match="max_bytes"):
        kind.feed(metric.update, *kind.data(1))
    assert metric.compute() == kind.expected(*kind.data())
    too_large = torch.zeros(1, 1).expand(2**22 + 1, 1024)
    with pytest.raises(ValueError, match="17,179,869,184"):
        kind.fed(too_large, too_large)


@pytest.mark.parametrize("options", [{"unknown": 1}, {"seed": -1}, {"seed": 0.5}, {"feature": 2048}, {"max_bytes": 0}])
def test_absurd_options_are_refused_at_once(kind, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        kind.make(**options)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("num_clusters", [10**9, 1, "many", 2.5, True]),
        ("num_runs", [0, 10**6]),
        ("estimator", [-1, float("nan"), "kt", None, "jackknife"]),
        ("quantizer", ["faiss", object()]),
        ("lambdas", [0, 10**9, [0.0, 0.5], [1.5], [], 0.5]),
        ("divergence", ["js", lambda t: t, lambda t: t.log()]),
        ("summary", ["area"]),
        ("reset_real_features", ["no"]),
    ],
)
def test_absurd_two_sample_options_are_refused_at_once(name, values):
    for value in values:
        with pytest.raises((TypeError, ValueError), match=name):
            DivergenceFrontier(**{name: value})


def test_options_are_readable_shown_and_never_silently_stale(kind):
    chosen = kind.with_seed(7) or {"num_neighbours": 7}
    metric = kind.make(**chosen)
    for name, parameter in inspect.signature(kind.cls).parameters.items():
        if name == "train":  # a method of every module
            continue
        if name != "kwargs":
            assert getattr(metric, name) == (kind.options | chosen).get(name, parameter.default)
        if name not in ("kwargs", "feature", "condition_feature", "generator", "max_bytes"):
            with pytest.raises(AttributeError, match=f"`{name}` is fixed"):
                setattr(metric, name, getattr(metric, name))
    assert f"{next(iter(chosen))}=7" in repr(metric)
    metric.feature, metric.max_bytes = Extractor(), 2 * 300 * 6 * 4
    kind.feed(metric.update, *kind.data())
    assert metric.compute() == kind.expected(*kind.data(), feature=Extractor(), **chosen)
    with pytest.raises(ValueError, match="max_bytes=14,400"):
        kind.feed(metric.update, *kind.data())


def test_repr_shows_what_was_chosen():
    assert repr(FrontierIntegral()) == "FrontierIntegral()"
    metric = FrontierIntegral(Extractor(), num_clusters=7)
    assert repr(metric) == "FrontierIntegral(feature=Extractor(...), num_clusters=7)"


def test_a_mistyped_option_names_what_was_called(kind):
    with pytest.raises(ValueError, match=rf"^{kind.cls.__name__}\(\).*sead"):
        kind.make(sead=1)
    with pytest.raises(TypeError, match=rf"^{kind.function.__name__}\(\).*sead"):
        kind.expected(*kind.data(), sead=1)


def test_a_class_and_its_functions_have_equal_defaults(kind):
    def defaults(callable_, *own):
        parameters = inspect.signature(callable_).parameters.values()
        return {p.name: p.default for p in parameters if p.default is not p.empty and p.name not in own}

    of_class = defaults(kind.cls, "reset_real_features", "max_bytes")
    conditions = "real_condition", "fake_condition", "real_group", "fake_group"
    assert defaults(kind.function, "batch_size", *conditions) == of_class
    if any(kind is other for other in TWO_SAMPLE):
        from_counts = defaults(getattr(functional, f"{kind.function.__name__}_from_counts"))
        of_samples = "feature", "condition_feature", "batch_size", *conditions
        assert from_counts == defaults(kind.function, *of_samples, *inspect.signature(FrontierPreset).parameters)


@pytest.mark.parametrize("n", [300, 5])
def test_reports_are_strict_json_of_public_types(kind, n):
    def types_in(value):
        if dataclasses.is_dataclass(value) and not isinstance(value, reports.FittedQuantizer):
            return {type(value)}.union(*map(types_in, vars(value).values()))
        return {type(value)}.union(*map(types_in, value)) if isinstance(value, tuple) else {type(value)}

    report, _ = noted(kind.fed(*kind.data(n)).report)
    plain = report.to_dict()
    assert json.loads(json.dumps(plain, allow_nan=False)) == plain
    assert plain["value"] == (report.value if n == 300 else None)
    ours = {cls for cls in types_in(report) if cls.__module__.startswith("torchmetrics_frontier")}
    assert ours <= {getattr(reports, name) for name in reports.__all__}


def test_the_version_is_that_of_the_distribution():
    assert torchmetrics_frontier.__version__ == importlib.metadata.version("torchmetrics-frontier")


def test_no_processor_multiplies_in_less_than_float32(two_sample):
    """One rounded distance sends k-means to other cells, so values would differ between processors."""
    dtypes, aten = set(), torch.ops.aten

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            if operation.overloadpacket in (aten.mm, aten.bmm, aten.addmm, aten.baddbmm, aten.mkldnn_convolution):
                dtypes.add(args[0].dtype)
            return operation(*args, **kwargs or {})

    with Watching():
        two_sample.fed(*normal(2, 300, 200)).report()
    assert dtypes & {torch.bfloat16, torch.float16, torch.float32} == {torch.float32}


def test_renyi_needs_a_positive_order():
    with pytest.raises(ValueError, match="alpha"):
        Renyi(0)


def test_collection_members_equal_their_stand_alone_values():
    shared = Extractor()
    members = {f"{i}": (kind, {"feature": shared}) for i, kind in enumerate(TWO_SAMPLE)}
    members |= {"twin": (FI, {"feature": Extractor()}), "other": (FI, {"feature": Extractor(1)}), "plain": (FI, {})}
    metrics = {name: kind.make(**options) for name, (kind, options) in members.items()}
    collection = MetricCollection(metrics | {"kept": FrontierIntegral(reset_real_features=False)})
    for epoch in range(2):
        real, fake = FI.data(seed=epoch)
        for call, part in (
            (collection.update, slice(100)),
            (collection, slice(100, 200)),
            (collection.update, slice(200, 300)),
        ):
            FI.feed(call, real[part], fake[part])
            collection["1"]  # makes the collection copy its states
        values = collection.compute()
        assert values.pop("kept") == FI.expected(real, fake)
        assert values == {name: kind.expected(real, fake, **options) for name, (kind, options) in members.items()}
        collection.reset()
    assert sorted(map(len, collection.compute_groups.values())) == [1, 1, 1, 1, 4]


def test_equal_members_share_rows_extraction_and_fit(fits):
    extractor = Extractor()
    members = [FrontierIntegral(extractor), DivergenceFrontier(extractor), MAUVE(extractor)]
    collection = MetricCollection(members)
    for seed in range(3):
        FI.feed(collection.update, *FI.data(seed=seed))
    collection.compute()
    assert (extractor.calls, len(fits)) == (3 + 5, 2)
    assert len({metric.metric_state["real"][0].data_ptr() for metric in members}) == 1
    assert len({id(metric.store) for metric in members}) == 1


def test_a_member_that_came_with_rows_keeps_them():
    (real, fake), extra = FI.data(), normal(50, 6, seed=5)
    loaded = FrontierIntegral()
    loaded.update(extra, real=False)
    collection = MetricCollection({"blank": FrontierIntegral(), "loaded": loaded})
    FI.feed(collection.update, real, fake)
    assert collection.compute() == {
        "blank": FI.expected(real, fake),
        "loaded": FI.expected(real, torch.cat([fake, extra])),
    }


def test_feature_share_runs_the_extractor_once():
    extractor = Extractor()
    shared = FeatureShare([FrontierIntegral(extractor), MAUVE(extractor)])
    FI.feed(shared.update, *FI.data())
    assert (extractor.calls, list(shared.parameters())) == (2, [])
    assert shared.compute()["FrontierIntegral"] == FI.expected(*FI.data(), feature=Extractor())


def test_tracker_and_arithmetic(kind):
    tracker, composed = MetricTracker(kind.make(), maximize=True), 1 - 2 * kind.make()
    expected = [kind.expected(*kind.data(seed=seed)) for seed in range(2)]
    for seed in range(2):
        tracker.increment()
        composed.reset()
        for metric in (tracker, composed):
            kind.feed(metric.update, *kind.data(seed=seed))
        assert composed.compute() == pytest.approx(1 - 2 * expected[seed])
    assert tracker.compute_all().tolist() == expected
    assert tracker.best_metric() == max(expected)


def test_the_hash_is_stable(kind):
    metric = kind.make()
    before = hash(metric)
    kind.feed(metric.update, *kind.data())
    assert hash(metric) == before
