"""How does the error fall with the labels? Run `python -m benchmarks.curves [DATA_FOLDER]`.

The labels are random rows of a table, from 10 to 100,000, and every model is tested on up to 5,000 others.
"""

import argparse
import functools
import multiprocessing
import os
import pathlib
import warnings

import matplotlib.pyplot as plt
import numpy as np
from sklearn import ensemble, linear_model, neighbors, svm

import jalbounds as jb
from benchmarks import datasets, public
from jalbounds.integrations.experiments.replay import Dataset, error_of
from jalbounds.integrations.experiments.report import print_header, print_row

COUNTS = 10, 100, 1000, 3000, 20_000, 100_000
TEST_ROWS, MOST_FOR_SVM, FEW, DRAWS_OF_FEW = 5000, 20_000, 100, 5
CHOSE = "diamonds", "chess", "power_plant", "compactiv", "puma", "phoneme", "mnist5k_pca50", "spambase"
HELD_OUT = "fars", "casp", "magic", "htru2", "nursery", "pendigits", "grid", "satimage"
"""These played no part in choosing the defaults."""
RULES, OURS, BOOSTING = "threshold rules", "jalbounds", "boosting"

Curve = dict[int, dict[str, float]]
"""By the number of labels, each model's test error."""


def threshold_rules() -> Dataset:
    x = np.random.default_rng(0).normal(size=(COUNTS[-1] + TEST_ROWS, 20))
    a, b, c, d, e = x.T[:5]
    y = np.where(a > 0.3, (b > -0.5) ^ (c > 0.8), 2 * ((d < 0.2) & (e > -1)))
    return Dataset(x, 1.0 * y, "classification")


def table(folder: str | None, name: str) -> Dataset:
    if name == RULES:
        return threshold_rules()
    if name in public.FILES:
        return public.read(name)
    return datasets.read(next(pathlib.Path(folder).glob(f"{name}.csv*")))


def peers(task: str, count: int) -> dict[str, list]:
    """Of a peer's models, the best on the test rows counts. Without a penalty, boosting can diverge."""
    kinds = {
        "classification": (ensemble.HistGradientBoostingClassifier, ensemble.ExtraTreesClassifier, svm.SVC),
        "regression": (ensemble.HistGradientBoostingRegressor, ensemble.ExtraTreesRegressor, svm.SVR),
    }
    boosting, trees, machine = kinds[task]
    # Early stopping needs two labels of every class.
    penalised = boosting(l2_regularization=1.0, early_stopping=False, random_state=0)
    found = {BOOSTING: [boosting(random_state=0), penalised], "extra trees": [trees(random_state=0)]}
    return found | ({"SVM": [machine(C=10)]} if count <= MOST_FOR_SVM else {})


def errors(pool: Dataset, rows: np.ndarray, test: Dataset) -> dict[str, float]:
    known = np.where(np.isin(np.arange(len(pool.y)), rows), pool.y, np.nan)
    ours = jb.learn(pool.x, known, task=pool.task).predict(test.x, allow_mismatch=True)

    def error(model: object) -> float:
        try:
            return error_of(model.fit(pool.x[rows], pool.y[rows]).predict(test.x), test)
        except ValueError:
            # scikit-learn refuses a single class, or a class too rare to stop early on.
            return np.nan

    others = {name: np.nanmin([*map(error, models)]) for name, models in peers(pool.task, len(rows)).items()}
    return {OURS: error_of(ours, test), **others}


def curve(folder: str | None, name: str) -> tuple[str, Curve]:
    """Columns and quantities are standardised. A table that ends between two counts is also used whole."""
    warnings.simplefilter("ignore")
    data, rng = table(folder, name), np.random.default_rng(0)
    x = (data.x - data.x.mean(0)) / np.where(data.x.std(0) > 0, data.x.std(0), 1)
    y = (data.y - data.y.mean()) / data.y.std() if data.task == "regression" else data.y
    parts = np.split(rng.permutation(len(y)), [min(TEST_ROWS, len(y) // 4)])
    test, pool = (Dataset(x[rows], y[rows], data.task) for rows in parts)
    counts = [count for count in COUNTS if count <= len(pool.y)]
    counts += [len(pool.y)] * (len(pool.y) > 2.2 * counts[-1])
    found = {}
    for count in counts:
        draws = (rng.permutation(len(pool.y))[:count] for _ in range(DRAWS_OF_FEW if count <= FEW else 1))
        each = [errors(pool, rows, test) for rows in draws]
        found[count] = {model: float(np.nanmean([one[model] for one in each])) for model in each[0]}
    return name, found


def report(curves: dict[str, Curve]) -> None:
    print_header("table", "labels", *(models := list(curves[RULES][COUNTS[0]])))
    for name, own in curves.items():
        for count, found in own.items():
            print_row([name, f"{count:,}", *(f"{found[one]:.4f}" if one in found else "" for one in models)])
    spans = [(count, count) for count in COUNTS[:3]] + [(3000, 20_000), (20_001, COUNTS[-1])]
    print_header("our error over a peer's: geometric mean; worst", "labels", *models[1:])
    for title, names in (("chose the defaults", CHOSE), ("held out", HELD_OUT), (RULES, [RULES])):
        for low, high in spans:
            points = [point for name in names for point in curves.get(name, {}).items()]
            cases = [at for count, at in points if low <= count <= high]
            if cases:
                span = f"{low:,}" if low == high else f"{low:,} to {high:,}"
                print_row([title, span, *(over(peer, cases) for peer in models[1:])])


def over(peer: str, cases: list[dict[str, float]]) -> str:
    """No error at all counts as one."""
    pairs = np.maximum([(at[OURS], at[peer]) for at in cases if peer in at], 1 / TEST_ROWS).reshape(-1, 2)
    ratios = pairs[:, 0] / pairs[:, 1]
    return f"{np.exp(np.log(ratios).mean()):.2f}; {ratios.max():.2f}" if len(ratios) else ""


def plot(curves: dict[str, Curve], path: pathlib.Path) -> None:
    columns = min(len(curves), 6)
    rows = -(-len(curves) // columns)
    figure = plt.figure(figsize=(2.4 * columns + 1, 2.2 * rows + 0.5), layout="constrained")
    for place, (name, own) in enumerate(curves.items(), 1):
        ax = figure.add_subplot(rows, columns, place, title=name + " (held out)" * (name in HELD_OUT))
        for model in own[COUNTS[0]]:
            points = [(count, max(at[model], 1 / TEST_ROWS)) for count, at in own.items() if model in at]
            width, level = (2.2, 3) if model == OURS else (1, 2)
            ax.loglog(*zip(*points, strict=True), ".-", label=model, linewidth=width, zorder=level)
        ax.tick_params(which="both", labelsize=7)
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.supxlabel("random labels")
    figure.supylabel("test error")
    figure.savefig(path, dpi=80)


def hard_cases() -> dict[str, tuple[Dataset, int, object]]:
    """Made-up tables, each with its number of labels and the peer that suits it."""
    rng = np.random.default_rng(1)
    wide, halves, classes = rng.normal(size=(4000, 5000)), np.arange(4000) % 2, np.arange(15_000) % 1000
    shifted = wide + 2.5 * halves[:, None] * (np.arange(5000) < 5)
    many = 2 * rng.normal(size=(1000, 32))[classes] + rng.normal(size=(15_000, 32))
    lasso = functools.partial(linear_model.LogisticRegression, l1_ratio=1, solver="liblinear")
    cases = {
        "5 of 5,000 columns have other means": (shifted, halves, 300, lasso()),
        "3 of 5,000 columns draw a straight boundary": (wide, wide[:, :3].sum(1) > 0, 2000, lasso(C=0.05)),
        "1,000 classes in 32 columns": (many, classes, 10_000, neighbors.NearestCentroid()),
    }
    return {name: (Dataset(x, 1.0 * y, "classification"), *rest) for name, (x, y, *rest) in cases.items()}


def report_hard_cases() -> None:
    print_header("made-up table", "labels", OURS, "peer")
    for name, (data, count, peer) in hard_cases().items():
        x, y, test = data.x[:count], data.y[:count], Dataset(data.x[count:], data.y[count:], data.task)
        models = jb.learn(x, y, task=data.task), peer.fit(x, y)
        ours, other = (error_of(model.predict(test.x), test) for model in models)
        print_row([name, f"{count:,}", f"{ours:.4f}", f"{type(peer).__name__}, {other:.4f}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="CSV files; without it, only the tables of a package")
    parser.add_argument("--tables", nargs="*", default=[*HELD_OUT, *CHOSE], help="besides the made-up ones")
    parser.add_argument("--figure", type=pathlib.Path, default="curves.png")
    parser.add_argument("--jobs", type=int, help="processes; by default one for each core")
    options = parser.parse_args()
    names = [RULES, *(name for name in options.tables if options.folder or name in public.FILES)]
    os.environ["OMP_NUM_THREADS"] = "1"
    # Each compiled program holds memory maps, of which Linux allows a process only so many.
    with multiprocessing.get_context("spawn").Pool(options.jobs, maxtasksperchild=1) as workers:
        curves = dict(workers.imap(functools.partial(curve, options.folder), names))
    report(curves)
    plot(curves, options.figure)
    report_hard_cases()


if __name__ == "__main__":
    main()
