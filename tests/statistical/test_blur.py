"""The value under blur: how bad it says a fault is, how sure it is, and what its report says."""

import io
import subprocess
import sys
import textwrap
from itertools import pairwise

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import integrate, stats

from benchmarks import blurred_truths, known_truths, ladders, speed
from tests.helpers.curves import area_under
from tests.helpers.kinds import FI, SHARP, normal
from torchmetrics_frontier import compare
from torchmetrics_frontier import functional as F

MIXTURES = blurred_truths.mixtures(64, 10)


def is_ascending(values):
    return all(a < b for a, b in pairwise(values))


def integral_of_a_shift(distance):
    """Between two unit normals, by quadrature."""

    def term(x):
        ratio = distance * x - distance**2 / 2
        return stats.norm.pdf(x) * (1 - ratio / np.sinh(ratio))

    return integrate.quad(term, -10, 10, points=[distance / 2])[0]


@pytest.mark.parametrize(("width", "n"), [(1, 5000), (4, 5000), (4, 50_000)])
def test_each_level_is_the_frontier_integral_under_its_blur(width, n):
    real, fake = normal(2, n, width)
    report = FI.fed(real, fake + 2 / width**0.5).report()
    truths = [integral_of_a_shift(2 / (1 + share * width) ** 0.5) for share in blurred_truths.SHARES]
    assert report.by_blur == pytest.approx(truths, abs=0.025)
    assert report.value == pytest.approx(blurred_truths.WEIGHTS @ report.by_blur)
    assert report.value == pytest.approx(blurred_truths.WEIGHTS @ truths, abs=3 * report.stderr)
    assert report.sharp == report.by_blur[-1] == pytest.approx(SHARP.expected(real, fake + 2 / width**0.5), abs=1e-3)


@pytest.mark.parametrize("name", MIXTURES)
def test_most_of_a_blurred_truth_is_found_and_no_more(name):
    report, truth = FI.fed(*MIXTURES[name].sides(3000)).report(), MIXTURES[name].truth(8000)
    assert 0.65 * truth < report.value < truth + 3 * report.stderr


@pytest.mark.parametrize(("n", "width", "factor"), [(100, 500, 0.5), (100, 500, 1.5), (300, 1000, 0.85)])
def test_few_wide_rows_do_not_undo_the_blur(n, width, factor):
    """Axes that were fitted on so few rows know where each of them lies."""
    sides = (known_truths.Modes(np.ones(1), np.zeros((1, width)), np.full(width, scale)) for scale in (1, factor))
    problem = blurred_truths.BlurredProblem(*map(blurred_truths.Mixture.of, sides))
    report, truth = FI.fed(*problem.sides(n)).report(), problem.truth(2000)
    assert 0.8 * truth < report.value < truth + 3 * report.stderr


@pytest.mark.parametrize(("n", "width"), [(600, 64), (3000, 8), (3000, 200)])
def test_a_perfect_models_frontier_has_no_area(n, width):
    assert np.mean([area_under(F.divergence_frontier(*normal(2, n, width, seed=s))) for s in range(3)]) < 0.003


def test_pixel_faults_rank_as_by_their_frechet_distance(fashion_mnist):
    real, fakes = ladders.pixel_faults(2000)
    values = {name: FI.expected(real, fake) for name, fake in fakes.items()}
    distances = [speed.fid(torch.from_numpy(real), torch.from_numpy(fake)) for fake in fakes.values()]
    assert stats.spearmanr(list(values.values()), distances)[0] > 0.85
    assert (values["+ 0.002"] < 0.03, 0.45 < values["trousers only"] < 0.6) == (True, True)


def test_the_ladders_are_in_order(fashion_mnist):
    for name, ladder in (ladders.of_pixels(2000) | ladders.set_aside(1000)).items():
        real, fakes = ladder(np.random.default_rng(0))
        values = [FI.expected(real, fake) for fake in fakes]
        assert is_ascending(values), name
        assert values[-1] > values[0] + 0.05, name


@pytest.mark.parametrize("summary", [None, "midpoint", "diversity_error", "quality_error"])
def test_models_that_can_all_be_told_from_the_data_are_far_apart(summary):
    real, fake = normal(2, 1000, 12)
    real[:, 0], fake[:, 0] = 0, 0.01
    fakes = [fake + shift * torch.eye(12)[1] for shift in (0, 1, 2, 4, 8)]
    score = F.frontier_integral if summary is None else lambda *sides: F.divergence_frontier(*sides, summary=summary)
    values = [float(score(real, rows)) for rows in fakes]
    assert np.diff(values).min() > 0.01 * values[-1] > values[0] / 5


#: From two normal columns, the real one and the fake one.
COLUMNS = {
    "a flag made continuous": lambda a, b: ((a > 0).float(), b.mul(8).sigmoid()),
    "ages with fractions": lambda a, b: ((40 + 12 * a).round(), 40 + 12 * b),
    "tenths that only the model keeps to": lambda a, b: (a, b.round(decimals=1)),
    "zeros that are not quite zero": lambda a, b: ((a - 2).relu(), torch.nn.functional.softplus(b - 2, 4)),
}


@pytest.mark.parametrize("width", [32, 500])
@pytest.mark.parametrize("name", COLUMNS)
def test_a_fault_of_one_column_is_found(name, width):
    real, fake = normal(2, 2000, width)
    real[:, 5], fake[:, 5] = COLUMNS[name](real[:, 5], fake[:, 5])
    report = FI.fed(real, fake, blur=False).report()
    assert (report.sharp > 0.8, report.p_value < 0.01) == (True, True)


def test_clipping_and_the_shape_of_one_column_show_through_blur():
    real, fake = normal(2, 4000, 16)
    clipped = torch.cat([fake[:, :1].clamp(max=1.0), fake[:, 1:]], 1)
    assert SHARP.expected(real, clipped) == pytest.approx(stats.norm.sf(1), abs=0.02)
    two = blurred_truths.Mixture(np.ones(2), np.outer([0.97, -0.97], np.eye(8)[0]), np.diag([0.243] + [1.0] * 7)[None])
    one = blurred_truths.Mixture(np.ones(1), np.zeros((1, 8)), np.eye(8)[None])
    truth, sides = blurred_truths.BlurredProblem(two, one).truth(), known_truths.of_densities(two, one).sides(4000)
    assert 0.85 * truth < FI.expected(*sides) < truth + 0.01


@pytest.mark.parametrize("name", known_truths.hard_to_learn())
def test_errors_cover_the_luck_of_the_fit(name):
    problem, reports, alarms = known_truths.hard_to_learn()[name], [], 0
    for seed in range(30):
        (real, first), (_, second) = problem.sides(1000, seed), problem.sides(1000, 100 + seed)
        table = compare(real, {"first": first, "second": second})
        reports.append(table.reports["first"]["fi"])  # the second shares its real rows
        alarms += table.difference("first", "second").p_value <= 0.05
    assert 0.75 < np.mean([r.stderr for r in reports]) / np.std([r.value for r in reports], ddof=1) < 1.5
    assert alarms <= 4


def test_the_standard_error_of_a_far_model_matches_its_spread():
    def far(seed):
        real, fake = normal(2, 300, 8, seed=seed)
        real[:, 0], fake[:, 0] = 0, 0.01
        return FI.fed(real, fake + torch.eye(8)[1]).report()

    reports = [far(seed) for seed in range(30)]
    assert 0.75 < np.mean([r.stderr for r in reports]) / np.std([r.value for r in reports], ddof=1) < 1.5


def test_ten_real_rows_against_many_are_within_their_error_of_zero():
    reports = [FI.fed(normal(10, 8, seed=seed), normal(2000, 8, seed=50 + seed)).report() for seed in range(30)]
    assert max(report.value / report.stderr for report in reports) < 2.5
    assert np.mean([report.value for report in reports]) < 0.02


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_few_very_wide_rows_take_memory_in_proportion():
    code = """
        import torch
        from benchmarks.measuring import fed, measure
        from torchmetrics_frontier import FrontierIntegral

        real, fake = torch.rand(2, 20, 3, 256, 256)
        print(measure(lambda: fed(FrontierIntegral(), real, fake).report().value, 1).megabytes)
    """
    assert float(subprocess.check_output([sys.executable, "-c", textwrap.dedent(code)], text=True)) < 1200


def through_jpeg(images):
    def one(pixels):
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=95)
        return np.asarray(Image.open(file))

    return np.stack([one(pixels) for pixels in images])


def test_compression_is_faint_and_the_report_names_it(fashion_mnist):
    real, fake = np.split((255 * fashion_mnist[0][:3000]).round().astype(np.uint8).reshape(-1, 28, 28), 2)
    report = FI.fed(real, through_jpeg(fake)).report()
    assert (report.value < 0.05, report.sharp > 0.6) == (True, True)
    assert "compression" in report.verdict
