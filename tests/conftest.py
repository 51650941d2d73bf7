import importlib
import os

import matplotlib.pyplot as plt
import pytest
from hypothesis import HealthCheck, settings

from benchmarks import cases
from tests.helpers.images import write_images
from tests.helpers.kinds import KINDS, TWO_SAMPLE
from tests.helpers.ranks import Ranks
from torchmetrics_frontier import cli

collect_ignore = ["helpers/emulation.py"]  # importing it would add a device to this process
plt.switch_backend("agg")
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.fixture(params=KINDS, ids=lambda kind: kind.cls.__name__)
def kind(request):
    return request.param


@pytest.fixture(params=TWO_SAMPLE, ids=lambda kind: kind.cls.__name__)
def two_sample(request):
    return request.param


@pytest.fixture(params=["pytorch_lightning", "lightning.pytorch"])
def pl(request):
    return importlib.import_module(request.param)


@pytest.fixture(scope="session")
def groups():
    groups = {size: Ranks(size) for size in (2, 3)}
    yield groups
    for group in groups.values():
        group.close()


@pytest.fixture(params=[2, 3], ids="{}ranks".format)
def ranks(request, groups):
    return groups[request.param]


@pytest.fixture(scope="session")
def fashion_mnist():
    if not cases.FASHION_MNIST.exists():
        pytest.skip("needs Debian's dataset-fashion-mnist, or its files in the folder $FASHION_MNIST")
    return cases.fashion_mnist()


@pytest.fixture(scope="session")
def gpt2_features():
    if not cases.GPT2_FEATURES:
        pytest.skip("needs the file $GPT2_FEATURES, which `python -m benchmarks.published_mauve --save` writes")
    return cases.gpt2_features()


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    """Runs the command line in a folder of images."""

    def run(line):
        capsys.readouterr()
        try:
            status = cli.main(line.split())
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)  # its values are compared with those on the CPU
    for seed, name in enumerate(("real", "out/a", "out/b")):
        write_images(tmp_path / name, 60, seed)
    return run


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")
