"""This package against its peers, on the same inputs and threads. Each contender runs in a fresh process."""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch

from benchmarks import cases
from benchmarks.measuring import Measurement, fed, measure, print_machine, row, table
from torchmetrics_frontier import MAUVE, FrontierIntegral
from torchmetrics_frontier.functional import frontier_integral, suggested_num_clusters

INPUTS = {"dropped_classes": cases.dropped_classes, "embeddings(50000, 2048)": lambda: cases.embeddings(50_000, 2048)}
LLOYD_STEPS = 10


def ours_fi(real, fake, _):
    return float(fed(FrontierIntegral().to(real.device), real, fake).compute())


def ours_kmeans(real, fake, _):
    return float(fed(FrontierIntegral(quantizer="kmeans").to(real.device), real, fake).compute())


def ours_report(real, fake, _):
    return fed(FrontierIntegral().to(real.device), real, fake).report().value


def ours_functional(real, fake, _):
    return float(frontier_integral(real, fake, quantizer="kmeans"))


def ours_mauve(real, fake, _):
    return float(fed(MAUVE().to(real.device), real, fake).compute())


def mauve_text(real, fake, _):
    import mauve

    return mauve.compute_mauve(p_features=real.cpu().numpy(), q_features=fake.cpu().numpy()).mauve


def super_kmeans(real, _, pooled):
    from superkmeans import SuperKMeans

    model = SuperKMeans(suggested_num_clusters(len(real)), pooled.shape[1], iters=LLOYD_STEPS)
    model.assign(pooled, model.train(pooled))


def faiss_kmeans(real, _, pooled):
    import faiss

    model = faiss.Kmeans(pooled.shape[1], suggested_num_clusters(len(real)), niter=LLOYD_STEPS)
    model.train(pooled)
    model.assign(pooled)


def sklearn_kmeans(real, _, pooled):
    from sklearn.cluster import KMeans

    KMeans(suggested_num_clusters(len(real)), init="random", n_init=1, max_iter=LLOYD_STEPS, random_state=0).fit(pooled)


def fid(real, fake, _):
    """From float64 covariances and the eigenvalues of their product, as torchmetrics does."""
    (mean_a, cov_a), (mean_b, cov_b) = ((rows.double().mean(0), rows.double().T.cov()) for rows in (real, fake))
    root_trace = torch.linalg.eigvals(cov_a @ cov_b).sqrt().real.sum()
    return float((mean_a - mean_b).square().sum() + cov_a.trace() + cov_b.trace() - 2 * root_trace)


def one_copy(real, fake, _):
    copies = real.clone(), fake.clone()
    copies[1][0, 0].item()  # waits for the device


CONTENDERS = {
    "FI": ours_fi,
    "FI with its report": ours_report,
    "k-means FI": ours_kmeans,
    "MAUVE": ours_mauve,
    "k-means FI as a function": ours_functional,
    "mauve-text": mauve_text,
    "SuperKMeans": super_kmeans,
    "faiss k-means": faiss_kmeans,
    "scikit-learn k-means": sklearn_kmeans,
    "FID": fid,
    "one copy": one_copy,
}
#: On the large input these take minutes, and run once.
SLOW = {"mauve-text", "faiss k-means"}


def run(name: str, file: Path, device: str, repeats: int) -> Measurement:
    pooled = np.load(file)
    real, fake = torch.from_numpy(pooled).to(device).chunk(2)
    # A small run first, so that imports and kernel selection are not timed.
    CONTENDERS[name](real[:1000, :256].clone(), fake[:1000, :256].clone(), pooled[:8000, :256].copy())
    return measure(lambda: CONTENDERS[name](real, fake, pooled), repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slow", action="store_true", help="also run mauve-text and faiss on the large input")
    parser.add_argument("--device", default="cpu", help="where this package, FID and the copy run")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=CONTENDERS, help="the contenders to run")
    options = parser.parse_args()
    print_machine()
    context = multiprocessing.get_context("spawn")
    for title, make in INPUTS.items():
        is_large, results = title.startswith("embeddings"), {}
        references = [name for name in ("FID", "k-means FI", "MAUVE") if name in options.only]
        table(title, "seconds", "host MB added", "value", *(f"× the time of {name}" for name in references))
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "rows.npy"
            np.save(file, np.concatenate(make()))
            for name in options.only:
                is_slow = is_large and name in SLOW
                if is_slow and not options.slow:
                    continue
                repeats = 1 if is_slow else 3 if is_large or name == "mauve-text" else 7
                with ProcessPoolExecutor(1, context) as pool:
                    results[name] = pool.submit(run, name, file, options.device, repeats).result()
        for name, (seconds, megabytes, value) in results.items():
            ratios = [f"{seconds / results[other].seconds:.2f}" for other in references]
            row(name, f"{seconds:.3f}", f"{megabytes:.0f}", "" if value is None else f"{value:.4f}", *ratios)


if __name__ == "__main__":
    main()
