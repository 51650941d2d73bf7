"""Each example, in its quick mode."""

import re
import runpy
import subprocess
import sys
from itertools import pairwise

import pytest

from tests import ROOT

EXAMPLES = ROOT / "examples"


def values_of_fi(output):
    return [float(value) for value in re.findall(r"FI (\d\.\d+)", output)]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [str(name), *arguments])
        monkeypatch.setenv("PL_GLOBAL_SEED", "0")  # so that `seed_everything` is undone afterwards
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_digits_vae_on_two_processes(tmp_path):
    command = [sys.executable, EXAMPLES / "digits_vae.py", "--devices", "2"]
    values = values_of_fi(subprocess.check_output(command, cwd=tmp_path, text=True))
    (best,) = tmp_path.rglob("*.ckpt")
    assert best.name.startswith(f"epoch={10 * values.index(min(values)) + 9}-")
    assert values[-1] < values[0] - 0.15
    assert all(earlier - later > 0.01 for earlier, later in pairwise(values[:4]))  # so early stopping lets it go on
    assert {file.suffix for file in tmp_path.rglob("*")} >= {".png", ".ckpt", ".csv"}


def test_plain_torchrun():
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--standalone"]
    output = subprocess.check_output(
        [*torchrun, "--local-addr", "127.0.0.1", EXAMPLES / "plain_torchrun.py"], text=True
    )
    assert values_of_fi(output)[1:] == pytest.approx([0.2524, 0], abs=0.02)  # by quadrature
    assert "5000 generated rows" in output


def test_tutorial(run, tmp_path, fashion_mnist):
    script = (EXAMPLES / "tutorial.py").read_text(encoding="utf-8")
    (tmp_path / "short.py").write_text(script.replace("60_000, 5000, 40", "2000, 300, 5"), encoding="utf-8")
    assert re.search(r"guidance \d.* best", run(tmp_path / "short.py"))
    assert {"guidance.png", "cells.png", "val_fi_extremes_step39.png"} <= {
        file.name for file in tmp_path.rglob("*.png")
    }
    assert len(list(tmp_path.rglob("*.ckpt"))) == 1


def test_gilbo_against_fi(run, tmp_path, fashion_mnist):
    assert run("gilbo_against_fi.py", "--mode", "quick").count("a lower bound on I(X;Z)") == 2
    assert len(list(tmp_path.rglob("*.png"))) == 4


@pytest.mark.hub
def test_decoding_strategies(run):
    sampling, *_, greedy = values_of_fi(run("decoding_strategies.py", "--quick"))
    assert sampling < 0.15 < 0.5 < greedy
