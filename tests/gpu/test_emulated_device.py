"""Every part on an emulated device, under CUDA's rule (no mixing of devices) and MPS's (no float64 either)."""

import json

import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning import Trainer
from sklearn.cluster import KMeans
from torch import distributions, nn

from tests.helpers.encoders import GaussianEncoder
from tests.helpers.images import write_images
from tests.helpers.kinds import BALLS, COPIES, FI, PAIRED, normal, noted
from tests.helpers.ranks import Ranks
from tests.helpers.tiny_models import PHOTO, text_model, vision_model
from tests.helpers.trainers import QUIET, InStandalone, loader, plain_model
from tests.integration.test_docs import ReadersModel
from torchmetrics_frontier import GILBO, MAUVE, PRD, DivergenceFrontier, FrontierIntegral, cli, compare
from torchmetrics_frontier.callbacks import FrontierCallback
from torchmetrics_frontier.extractors import ImageFeatures, TextFeatures


@pytest.fixture(scope="module")
def worker():
    process = Ranks(1)
    yield process
    process.close()


@pytest.fixture(params=[True, False], ids=["cuda", "mps"])
def has_float64(request):
    return request.param


@pytest.fixture
def on_device(worker, has_float64):
    """Gives the result of `task(device)` on the emulated device."""

    def emulated(task):
        from tests.helpers.emulation import second_device

        with second_device(has_float64) as device:
            return task(device)

    return lambda task: worker.run(lambda _: emulated(task))[0]


def assert_agrees_with_the_cpu(on_device, task, tolerance=0.02):
    assert on_device(task) == pytest.approx(task(torch.device("cpu")), abs=tolerance)


def fed_on(device, kind, data, **options):
    metric = kind.make(**options).to(device)
    kind.feed(metric.update, *(rows.to(device) for rows in data))
    return metric


def test_the_emulation_refuses_what_the_devices_do(on_device, has_float64):
    def task(device):
        rows = torch.ones(3, device=device)
        with pytest.raises(RuntimeError, match="same device"):
            rows + torch.ones(3)
        with pytest.raises(TypeError, match="array"):
            rows.numpy()
        try:
            return rows.double().sum().item()
        except TypeError:
            return None

    assert on_device(task) == (3 if has_float64 else None)


def test_metrics_their_reports_and_their_functions(on_device, kind):
    def task(device):
        metric, data = fed_on(device, kind, kind.data(100)), [rows[:60].to(device) for rows in kind.data()]
        values = metric.compute(), kind.function(*data, **kind.options)
        assert {value.device for value in values} == {device}
        if kind is BALLS:
            return [*map(float, values), metric.report().recall]
        if kind is COPIES:
            return [*map(float, values), metric.report().closest_pairs[0].distance]
        extra = metric.calibration().observed.mean() if kind.is_paired else metric.scores()[0].mean()
        return [*map(float, values), metric.report().to_dict()["value"], float(extra)]

    assert_agrees_with_the_cpu(on_device, task)


@pytest.mark.parametrize("compute_on_cpu", [False, True])
def test_state_is_saved_loaded_merged_and_moved(on_device, compute_on_cpu):
    def task(device):
        options = {"quantizer": "kmeans", "compute_on_cpu": compute_on_cpu}
        metric, restored = fed_on(device, FI, FI.data(), **options), FI.make(**options).to(device)
        metric.persistent(True)
        restored.load_state_dict(metric.state_dict())
        restored.merge_state(FI.fed(*FI.data(seed=1)))
        assert restored.compute().device == device
        return float(restored.compute()), float(restored.cpu().compute())

    assert_agrees_with_the_cpu(on_device, task)


def test_curves_stay_on_the_device_and_can_be_plotted(on_device):
    def task(device):
        for metric in (DivergenceFrontier(quantizer="kmeans").to(device), PRD().to(device)):
            FI.feed(metric.update, *FI.data())
            assert {column.device for column in metric.compute()} == {device}
            _, ax = metric.plot(metric.compute())
        return float(ax.lines[0].get_ydata().mean())

    assert_agrees_with_the_cpu(on_device, task)


@pytest.mark.parametrize("quantizer", ["kmeans", "classifier", "knn", "lattice", "categories", KMeans(8)], ids=str)
def test_quantizers_and_their_reuse(on_device, quantizer):
    def task(device):
        data = [
            (3 * rows[:, :2]).round() if quantizer == "categories" else rows
            for rows in FI.data(1000 if quantizer == "categories" else 100)
        ]
        report = fed_on(device, FI, data, quantizer=quantizer).report()
        return report.value, FI.expected(
            *(rows[: 1000 if quantizer == "categories" else 30] for rows in data), quantizer=report.quantizer
        )

    assert_agrees_with_the_cpu(on_device, task)


def unusual_data(case):
    real, fake = normal(2, 150, 300) if case == "wide" else FI.data(11_000 if case == "many" else 400)
    if case == "labels":
        return (100 * real[:, 0]).long(), (50 * fake[:, 0]).long()
    if case == "large integers":
        return (10 * real).long() + 2**40, (10 * fake).long() + 2**40
    if case == "collapsed":
        fake[:200] = fake[0].clone()
    return real, real + 0.1 * fake if case == "paired" else fake


@pytest.mark.parametrize("case", ["wide", "many", "labels", "large integers", "collapsed", "paired"])
def test_every_branch_of_the_default_quantizer(on_device, case):
    assert_agrees_with_the_cpu(on_device, lambda device: fed_on(device, FI, unusual_data(case)).report().value)


@pytest.mark.parametrize("kind_of_condition", ["labels", "vectors", "float64 from the host"])
def test_conditions(on_device, kind_of_condition):
    def task(device):
        quantizer = "kmeans" if "host" in kind_of_condition else "auto"
        metric = FrontierIntegral(quantizer=quantizer).to(device)
        for rows, real in zip(normal(2, 200, 4), (True, False), strict=True):
            vectors = rows[:, :2] if real else normal(200, 2, seed=1)
            given = (vectors[:, 0] > 0).to(device) if kind_of_condition == "labels" else vectors.to(device)
            metric.update(rows.to(device), real, vectors.double().numpy() if "host" in kind_of_condition else given)
        metric.persistent(True)
        metric.load_state_dict(metric.state_dict())
        return metric.report().value

    assert_agrees_with_the_cpu(on_device, task)


@pytest.mark.parametrize("how", ["ids", "pairs", "a collapse", "half precision"])
def test_rows_that_belong_together(on_device, how):
    def task(device):
        real, other = normal(2, 300, 20).to(device)
        fake = {"pairs": real + 0.1 * other, "a collapse": other[:100].repeat(3, 1), "ids": other}.get(how)
        metric, ids = FrontierIntegral().to(device), torch.arange(300).to(device) // 3 if how == "ids" else None
        metric.update(real.relu(), True, group=ids)
        metric.update(other.clamp(min=1e-12).bfloat16() if fake is None else fake.relu() + 0.1, False, group=ids)
        return metric.report().value

    assert_agrees_with_the_cpu(on_device, task)


def test_float64_tables_from_the_host(on_device):
    def task(device):
        real, fake = (pd.DataFrame(rows.double().numpy() + 1.7e9) for rows in FI.data())
        metric = FrontierIntegral(quantizer="kmeans").to(device)
        FI.feed(metric.update, real, fake.iloc[:, ::-1])
        return float(metric.compute())

    assert_agrees_with_the_cpu(on_device, task)


@pytest.mark.parametrize(
    "encoder", [None, "linear", "conv", lambda: GaussianEncoder(64, 6)], ids=["default", "linear", "conv", "custom"]
)
def test_encoders(on_device, encoder):
    def task(device):
        latents = normal(200, 6)
        samples = latents @ normal(6, 64) + normal(200, 64, seed=1)
        samples = samples.view(-1, 1, 8, 8) if encoder == "conv" else samples
        return float(fed_on(device, PAIRED, (samples, latents), encoder=encoder, max_steps=3).compute())

    assert_agrees_with_the_cpu(on_device, task, 0.1)


def test_noise_and_rounded_latents(on_device):
    samples, latents = PAIRED.data()
    data, options = (samples, latents.half()), {"noise": 0.5, "encoder": "linear"}
    assert_agrees_with_the_cpu(on_device, lambda device: float(fed_on(device, PAIRED, data, **options).compute()))


@pytest.mark.parametrize("is_built_there", [True, False])
@pytest.mark.parametrize("family", [distributions.Uniform, distributions.Beta])
def test_priors_built_on_either_device(on_device, family, is_built_there):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        latents = family(1.0, 2.0).sample((1000, 2))

    def task(device):
        prior = family(*torch.tensor([1.0, 2.0], device=device if is_built_there else "cpu"))
        metric = fed_on(device, PAIRED, (latents + 0.1 * normal(1000, 2), latents), prior=prior, max_steps=1)
        if is_built_there and family is distributions.Uniform:
            assert metric.consistency(torch.clone, num_samples=8).symmetrized_kl.isfinite().all()
        return float(metric.compute())

    assert_agrees_with_the_cpu(on_device, task, 0.1)


@pytest.mark.parametrize("compute_on_cpu", [False, True])
def test_a_function_as_generator_gets_latents_on_the_metrics_device(on_device, compute_on_cpu):
    def task(device):
        weight = torch.eye(6, device=device)

        def generator(latents):
            return latents @ weight + torch.randn_like(latents) / 2

        options = {"generator": generator, "encoder": "linear", "compute_on_cpu": compute_on_cpu}
        return float(fed_on(device, PAIRED, PAIRED.data(), **options).compute())

    assert_agrees_with_the_cpu(on_device, task, 0.1)


@pytest.mark.parametrize("name", ["vit", "vit_mae", "efficientnet", "gpt2", "sentences"])
def test_extractors(on_device, name, tmp_path):
    is_text = name in ("gpt2", "sentences")
    folder = (text_model if is_text else vision_model)(name, tmp_path)

    def task(device):
        metric = FrontierIntegral((TextFeatures if is_text else ImageFeatures)(folder)).to(device)
        ids, image = torch.tensor([[4, 5, 0]], device=device), PHOTO[None, :, :40, :50]
        texts = ["a b", ""], {"input_ids": ids, "attention_mask": ids > 0}
        for batch in texts if is_text else (image.to(device), image.numpy() / 255, [image[0]]):
            metric.update(batch, real=True)
        return torch.cat(metric.metric_state["real"]).flatten().tolist()

    assert_agrees_with_the_cpu(on_device, task, 1e-3)


@pytest.mark.parametrize("name", ["vit", "efficientnet", "gpt2"])
def test_extractors_under_a_default_device(on_device, name, tmp_path):
    folder = (text_model if name == "gpt2" else vision_model)(name, tmp_path)

    def task(device):
        with device:
            extractor = (TextFeatures if name == "gpt2" else ImageFeatures)(folder)
            rows = extractor(["a b", "c"] if name == "gpt2" else PHOTO[None, :, :40, :50])
        assert rows.device == device
        return rows.flatten().tolist()

    assert_agrees_with_the_cpu(on_device, task, 1e-3)


def test_metrics_under_a_default_device(on_device, kind):
    data = kind.data(100)

    def task(device):
        with device:
            return fed_on(device, kind, data).report().value, float(kind.function(*data, **kind.options))

    assert_agrees_with_the_cpu(on_device, task)


def test_compare_and_the_command_line(on_device, tmp_path):
    real, fake = (write_images(tmp_path / name, 12, seed) for seed, name in enumerate(("real", "fake")))
    model, output = vision_model("vit", tmp_path), tmp_path / "out.json"

    def task(device):
        options = "--model", model, "--device", device, "--metrics", "mauve", "--json", output, "--traceback"
        assert cli.main(["compare", *map(str, (real, fake, *options))]) == 0
        table = compare(real, {"fake": fake}, feature=ImageFeatures(model).to(device), metrics=MAUVE())
        return json.loads(output.read_text())["reports"][str(fake)]["mauve"]["value"], table.reports["fake"][
            "mauve"
        ].value

    assert_agrees_with_the_cpu(on_device, task)


def trainer_on(device, **options):
    class Accelerator(pl.accelerators.CPUAccelerator):
        def setup_device(self, device):
            pass

    strategy = pl.strategies.SingleDeviceStrategy(device, Accelerator())
    return Trainer(
        strategy=strategy, max_epochs=2, **QUIET | {"accelerator": "auto", "enable_checkpointing": False} | options
    )


def test_self_log_over_several_validations(on_device, kind):
    def task(device):
        trainer, batches = trainer_on(device, num_sanity_val_steps=0), loader(*kind.data(100))
        trainer.fit(
            InStandalone(kind, **{} if kind.is_paired or kind in (COPIES, BALLS) else {"quantizer": "kmeans"}),
            batches,
            batches,
        )
        return float(trainer.callback_metrics["value"])

    assert_agrees_with_the_cpu(on_device, task)


def test_the_callback_with_its_figures(on_device, tmp_path):
    def sample(model, zeros):
        latents = torch.randn(len(zeros), 1, 2, 3, device=model.device)
        return zeros.view_as(latents) + latents + torch.randn_like(latents), latents

    def task(device):
        callback = FrontierCallback(
            sample,
            [FrontierIntegral(nn.Tanh(), quantizer="kmeans"), GILBO("normal", encoder="linear")],
            num_samples=299,
            condition=lambda batch: 0 * batch[0],
        )
        trainer = trainer_on(device, callbacks=[callback], logger=pl.loggers.CSVLogger(tmp_path))
        noted(lambda: trainer.fit(plain_model(pl), loader(normal(300, 6)), loader(normal(300, 6))))
        return [float(trainer.callback_metrics[name]) for name in ("val/fi", "val/gilbo")]

    assert_agrees_with_the_cpu(on_device, task)


def test_the_manuals_model_samples_on_its_device(on_device):
    def task(device):
        batches = torch.utils.data.DataLoader(torch.rand(64, 1, 8, 8), 32)
        callback = FrontierCallback(lambda model, n: model.sample(n), ["mauve", "fd", "kid", "prdc"])
        trainer_on(device, callbacks=[callback]).validate(ReadersModel(), batches, verbose=False)
        return [report.num_fake for report in callback.reports.values()]

    assert on_device(task) == [64] * 4


def test_the_papers_table(on_device):
    def task(device):
        real, fake = (rows.to(device) for rows in FI.data())
        table = compare(real, {"a": fake}, metrics=["fd", "kid", "prdc"])
        return table.to_pandas().iloc[0].drop("remark").tolist()

    assert_agrees_with_the_cpu(on_device, task, 1e-3)
