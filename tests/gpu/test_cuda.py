"""The GPU path. All of it is skipped without a GPU."""

import warnings
from functools import partial

import pytest
import torch

from benchmarks import cases
from tests.helpers.kinds import FI, PAIRED, normal
from tests.helpers.ranks import Ranks
from tests.helpers.tiny_models import PHOTO, text_model, vision_model
from torchmetrics_frontier.extractors import ImageFeatures, TextFeatures

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def on_gpu(kind, data, **options):
    metric = kind.make(**options).cuda()
    kind.feed(metric.update, *(torch.as_tensor(rows).cuda() for rows in data))
    return metric


def test_agrees_with_the_cpu_and_leaves_the_random_state(kind):
    state, value = torch.cuda.get_rng_state(), on_gpu(kind, kind.data(3000)).compute()
    assert value.is_cuda
    assert float(value) == pytest.approx(kind.expected(*kind.data(3000)), abs=0.03)
    assert state.equal(torch.cuda.get_rng_state())


def test_update_never_waits(kind):
    metric, data = kind.make().cuda(), [rows.cuda() for rows in kind.data()]
    torch.cuda.set_sync_debug_mode("error")
    try:
        kind.feed(metric.update, *data)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(batch.is_cuda for (batch,) in metric.metric_state.values())


def waits_of(metric):
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            metric.compute()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return len(caught)


def test_the_waits_of_k_means_do_not_grow_with_rows_or_runs():
    def waits(n, num_runs):
        return waits_of(on_gpu(FI, cases.embeddings(n, 256), quantizer="kmeans", num_runs=num_runs))

    assert waits(100_000, 8) <= waits(5000, 1) < 40


@pytest.mark.parametrize("case", ["plain", "wide", "collapsed", "labels", "vectors"])
def test_the_learner_agrees_with_the_cpu_and_with_itself(case):
    real, fake = (torch.from_numpy(side) for side in cases.embeddings(3000, 600 if case == "wide" else 32))
    if case == "collapsed":
        fake[:1000] = fake[:20].repeat(50, 1)
    conditions = {"labels": (real[:, 0] > 0).long(), "vectors": real[:, :3] + normal(3000, 3)}.get(case)

    def report(device):
        metric = FI.make().to(device)
        for rows, is_real in ((real, True), (fake, False)):
            metric.update(rows.to(device), is_real, None if conditions is None else conditions.to(device))
        return metric.report()

    first, on_cpu = report("cuda"), report("cpu")
    assert first.by_blur == report("cuda").by_blur
    assert first.value == pytest.approx(on_cpu.value, abs=on_cpu.stderr)


def test_the_learner_waits_at_most_forty_times():
    assert waits_of(on_gpu(FI, cases.embeddings(5000, 384))) <= 40


def test_the_waits_of_gilbo_do_not_grow_with_its_steps():
    few, many = (waits_of(on_gpu(PAIRED, PAIRED.data(3000), max_steps=steps)) for steps in (120, 600))
    assert many < few + 20


def test_tf32_and_deterministic_mode_change_nothing(kind, monkeypatch):
    expected = on_gpu(kind, kind.data(3000)).compute()
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.set_float32_matmul_precision("high")
    torch.use_deterministic_algorithms(True)
    try:
        assert float(on_gpu(kind, kind.data(3000)).compute()) == pytest.approx(float(expected), abs=1e-4)
    finally:
        torch.use_deterministic_algorithms(False)
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("name", ["vit", "convnext", "gpt2"])
def test_extractors_in_float16_agree_with_the_cpu(name, tmp_path):
    is_text = name == "gpt2"
    make = partial(
        TextFeatures if is_text else ImageFeatures, (text_model if is_text else vision_model)(name, tmp_path)
    )
    samples = ["a b c", "c"] if is_text else PHOTO[None]
    with torch.device("cuda"):
        rows = make()(samples)
    assert rows.is_cuda
    torch.testing.assert_close(rows.cpu(), make()(samples), atol=0.02, rtol=0)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
@pytest.mark.parametrize("compute_on_cpu", [False, True])
def test_nccl_gives_the_one_process_value(kind, compute_on_cpu):
    def value(part):
        return float(on_gpu(kind, [rows[part] for rows in kind.data()], compute_on_cpu=compute_on_cpu).compute())

    ranks = Ranks(2, "nccl")
    try:
        assert ranks.run(lambda rank: value(slice(rank, None, 2))) == pytest.approx(
            [value(slice(None))] * 2, abs=max(1e-4, kind.tolerance)
        )
    finally:
        ranks.close()
