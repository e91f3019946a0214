"""How far above the true risk do the bounds lie? Run `python -m benchmarks.tightness [DATA_FOLDER]`.

The pool is a whole data set, and the true risk is the mean loss on it. Each seed draws 300 rows uniformly
with replacement, so that a small pool earns no credit for being mostly labelled. δ is 0.05.
"""

import sys

import jax
import numpy as np

from benchmarks.datasets import Dataset, load
from jalbounds.api.audit import audit, draw_audit
from jalbounds.api.bound import bound
from jalbounds.api.evaluate import evaluate
from jalbounds.api.labelled_pool import fit_labelled, named_setting, read_pool
from jalbounds.api.learn import learn
from jalbounds.data.features.scaling import Standardiser
from jalbounds.integrations.experiments.report import print_header, print_row

LABELS = 300
SEEDS, SEEDS_FOR_SETTINGS = 40, 3
CLASS_SETTINGS = ("svm-hinge", "logistic-log", "svm-clipped-hinge", "mlp-hinge")
REGRESSION_SETTINGS = ("linear-l1", "linear-l2", "gaussian-l1")


def draw(data: Dataset, seed: int) -> np.ndarray:
    return np.bincount(np.random.default_rng(seed).integers(len(data.y), size=LABELS), minlength=len(data.y))


def label_range(data: Dataset) -> tuple[float, float] | None:
    return (data.y.min(), data.y.max()) if data.task == "regression" else None


def losses(data: Dataset, predictions: np.ndarray) -> np.ndarray:
    return np.abs(predictions - data.y) if data.task == "regression" else 1.0 * (predictions != data.y)


def on_every_label(data: Dataset, seed: int) -> list[float]:
    """The true error, the certified one and the trivial one, and the bound before retraining."""
    counts = draw(data, seed)
    y = np.where(counts > 0, data.y, np.nan)
    report = evaluate(
        data.x, y, task=data.task, design="sampled", counts=counts, y_range=label_range(data), seed=seed
    )
    assert report.guarantee == "certified"
    return [losses(data, report.predictions).mean(), report.bound, report.trivial, report.others[0].bound]


def audited(data: Dataset, seed: int) -> list[float]:
    """Half of the labels train the same model, and the others audit it: its true error, and the margin."""
    rng = np.random.default_rng(seed)
    used = np.sort(rng.choice(len(data.y), LABELS // 2, replace=False))
    known = np.where(np.isin(np.arange(len(data.y)), used), data.y, np.nan)
    predictions, options = learn(data.x, known, data.task).predict(data.x), {"method": "binomial"}
    if data.task == "regression":
        low, high = label_range(data)
        predictions = predictions.clip(low, high)
        options = {"max_loss": max(high - predictions.min(), predictions.max() - low) * (1 + 1e-9)}
    errors = losses(data, predictions)
    rows = draw_audit(len(data.y), LABELS // 2, used=used, seed=seed)
    result = audit(rows, errors[rows.rows], used_losses=errors[used], trained_on=used, **options)
    return [errors.mean(), result.bound - errors.mean()]


def for_a_setting(data: Dataset, name: str, seed: int) -> list[float]:
    """The fitted model's true loss, the published bound, the repaired one and the trivial one."""
    pool, counts = read_pool(data.x, data.y, data.task, name, label_range(data)), draw(data, seed)
    x = Standardiser.of(pool.x)(pool.x)
    setting = named_setting(name, pool, x)
    params = fit_labelled(setting, x, pool.y, counts > 0, seed)
    request = (setting, params, x, pool.y, counts > 0)
    published, repaired = (
        bound(*request, form=form, design="sampled", counts=counts) for form in ("published", "repaired")
    )
    return [setting.losses(params, x, pool.y).mean(), published.total, repaired.total, repaired.trivial]


def main(folder: str | None = None) -> None:
    datasets = load(folder)
    print_header(
        "data", "true", "certified", "trivial", "before retraining", "true after 150", "audit margin"
    )
    for name, data in datasets.items():
        runs = np.array([on_every_label(data, seed) + audited(data, seed) for seed in range(SEEDS)])
        cells = [f"{mean:.3g}" for mean in runs.mean(axis=0)]
        for column in (1, 5):
            cells[column] += f" ± {runs[:, column].std(ddof=1) / SEEDS**0.5:.1g}"
        print_row([name, *cells])
    print_header("data", "setting", "true loss", "published", "repaired", "trivial")
    for name, data in datasets.items():
        for setting in REGRESSION_SETTINGS if data.task == "regression" else CLASS_SETTINGS:
            runs = [for_a_setting(data, setting, seed) for seed in range(SEEDS_FOR_SETTINGS)]
            print_row([name, setting, *(f"{mean:.3g}" for mean in np.mean(runs, axis=0))])
        jax.clear_caches()


if __name__ == "__main__":
    main(*sys.argv[1:])
