"""How good a surrogate do few runs give? Run `python -m benchmarks.simulators [SURFACES_FOLDER]`.

Every way starts from the same ten Sobol points, and nine rounds of ten follow. After each round, the error is
the mean absolute error on 2,000 uniform points, over the labels' standard deviation. Errors are combined by
their geometric mean. A surface's rows are a pool of two thirds, and a test set.
"""

import argparse
import functools
import json
import multiprocessing
import os
import pathlib
import warnings
from collections.abc import Callable

import numpy as np
from scipy.stats import qmc

import jalbounds as jb
from benchmarks.functions import HARD, HELD_OUT, NINE, Function
from jalbounds.api.learner.placing import place_runs
from jalbounds.integrations.experiments.report import print_header, print_machine, print_row

FUNCTIONS = NINE | HARD | HELD_OUT
OURS, PEER, KRIGING, SOBOL, GREEDY = "jalbounds", "scikit-learn", "SMT", "Sobol points", "greedy picks"
START, RUNS, WITH_GRADIENTS, WIDE = 10, 100, 30, "4 of 20 inputs"
CAMPAIGN, GOAL, TOLERANCE, CERTIFIED = "campaign", 0.1, 0.02, ("Friedman", "Franke", "a kink", "5% noise")

Predict = Callable[[np.ndarray], np.ndarray]


def gaussian_process(x: np.ndarray, y: np.ndarray, noisy: bool) -> Predict:
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    kernel = kernels.ConstantKernel() * kernels.Matern(np.ones(x.shape[1]), (0.03, 1e3), nu=2.5)
    kernel = kernel + kernels.WhiteKernel(1e-2, (1e-8, 1)) if noisy else kernel
    options = {"normalize_y": True, "n_restarts_optimizer": 1, "random_state": 0}
    return GaussianProcessRegressor(kernel, alpha=1e-10, **options).fit(x, y).predict


def kriging(x: np.ndarray, y: np.ndarray, noisy: bool) -> Predict:
    from smt.surrogate_models import KRG

    model = KRG(print_global=False, eval_noise=noisy, n_start=3)
    model.set_training_values(x, y)
    model.train()
    return lambda rows: model.predict_values(rows)[:, 0]


PEERS = {PEER: gaussian_process, KRIGING: kriging}


def scores(
    way: str, x: np.ndarray, y: np.ndarray, test: tuple, noisy: bool = False, **options
) -> list[float]:
    """The error, and for our learner the share of test labels within two standard deviations."""
    if way in PEERS:
        return [np.abs(PEERS[way](x, y, noisy)(test[0]) - test[1]).mean() / test[1].std(), np.nan]
    model = jb.learn(x, y, task="regression", **options)
    errors = np.abs(model.predict(test[0]) - test[1])
    return [errors.mean() / test[1].std(), np.mean(errors <= 2 * model.predict_std(test[0]))]


def on_function(function: Function, way: str, batch: int, seed: int) -> list[list[float]]:
    """A `batch` of 0 stands for one design of Sobol points, with gradients for our learner."""
    rng, box = np.random.default_rng(seed), jb.Box(np.zeros(function.inputs), np.ones(function.inputs))
    design = qmc.Sobol(function.inputs, seed=seed).random(256)
    test = (points := rng.random((2000, function.inputs))), function(points)

    def run(points: np.ndarray) -> np.ndarray:
        return function(points) + function.noise * test[1].std() * rng.normal(size=len(points))

    if not batch:
        x = design[:WITH_GRADIENTS]
        return [scores(way, x, run(x), test, **{"gradients": function.gradients(x)} if way == OURS else {})]
    x, y, found = design[:START], run(design[:START]), []
    while len(x) < RUNS:
        if way == OURS:
            new = jb.select(x, y, batch, within=box, seed=seed + len(x)).points
        elif way == GREEDY:
            none = np.zeros(len(x), bool)
            new = place_runs(jb.learn(x, y, within=box), batch, seed + len(x), x, none, none, steps=0)[0]
        else:
            new = design[len(x) : len(x) + batch]
        x, y = np.vstack([x, new]), np.append(y, run(new))
        found.append(scores(way, x, y, test, function.noise > 0))
    return found


def on_surface(path: pathlib.Path, way: str, seed: int) -> list[list[float]]:
    """The peers take random rows."""
    table = np.random.default_rng(seed).permutation(np.loadtxt(path, delimiter=",", skiprows=1))
    x, y, size = table[:, :-1], table[:, -1], 2 * len(table) // 3
    x = (x - x.min(axis=0)) / np.ptp(x, axis=0)
    (x, y), test, known, found = (x[:size], y[:size]), (x[size:], y[size:]), np.arange(size) < START, []
    while known.sum() < RUNS:
        labels = np.where(known, y, np.nan)
        rows = jb.select(x, labels, 10, task="regression", seed=seed).indices if way == OURS else ~known
        known[np.arange(size)[rows][:10]] = True
        found.append(
            scores(way, *((x, np.where(known, y, np.nan)) if way == OURS else (x[known], y[known])), test)
        )
    return found


def on_campaign(function: Function, seed: int) -> list[list[float]]:
    """The runs until it stops, or 300; whether it has; and the true share of misses."""
    rng, box = np.random.default_rng(seed), jb.Box(np.zeros(function.inputs), np.ones(function.inputs))
    truth = function(test := rng.random((4000, function.inputs)))
    tolerance, noise = TOLERANCE * np.ptp(truth), function.noise * truth.std()
    campaign = jb.Campaign(box, goal=GOAL, tolerance=tolerance, seed=seed)
    while len(campaign.points) < 300 and len(points := campaign.ask(10)):
        campaign.tell(points, function(points) + noise * rng.normal(size=len(points)))
    errors = np.abs(campaign.model.predict(test) - truth - noise * rng.normal(size=len(test)))
    return [[len(campaign.points), campaign.status().stop, np.mean(errors > tolerance)]]


def measure(folder: pathlib.Path | None, job: tuple[str, str, int, int]) -> tuple[tuple, list[list[float]]]:
    warnings.simplefilter("ignore")
    name, way, batch, seed = job
    if way == CAMPAIGN:
        return job, on_campaign(FUNCTIONS[name], seed)
    if name in FUNCTIONS:
        return job, on_function(FUNCTIONS[name], way, batch, seed)
    assert folder
    return job, on_surface(folder / f"{name}.csv", way, seed)


def logs(done: dict, names: list[str], way: str, batch: int = 10, rounds: slice = slice(None)) -> np.ndarray:
    """`(functions, seeds)`: the mean log error over these rounds. It is empty for a way that was not run."""
    seeds = sorted({job[3] for job in done if job[:3] == (names[0], way, batch)})
    return np.array(
        [[np.log(done[name, way, batch, seed])[rounds, 0].mean() for seed in seeds] for name in names]
    )


def mean(values: np.ndarray) -> str:
    """The geometric mean of `logs`, and its standard error over the seeds."""
    if not values.size:
        return ""
    found, error = (
        np.exp(values.mean()),
        np.sqrt(values.var(axis=1, ddof=1).sum() / values.shape[1]) / len(values),
    )
    digits = max(3, 2 - int(np.floor(np.log10(found))))
    return f"{found:.{digits}f} ± {found * error:.{digits}f}"


def ratio(own: np.ndarray, other: np.ndarray) -> str:
    seeds = min(own.shape[1], other.shape[1])
    return mean(own[:, :seeds] - other[:, :seeds])


def report(done: dict, surfaces: list[str]) -> None:
    nine, last = list(NINE), slice(-1, None)
    rows = [
        ("nine functions, mean over the rounds", nine, {}),
        ("the same at 100 runs", nine, {"rounds": last}),
        ("the same, 30 Sobol points; ours with gradients", nine, {"batch": 0}),
        ("twelve held-out functions", list(HELD_OUT), {}),
        *((name, [name], {}) for name in [*surfaces, *HARD, *NINE, *HELD_OUT]),
    ]
    print_header("error", OURS, PEER, KRIGING, f"{OURS} over {PEER}")
    for title, names, options in rows:
        own, peer, other = (logs(done, names, way, **options) for way in (OURS, PEER, KRIGING))
        print_row([title, mean(own), mean(peer), mean(other), ratio(own, peer)])
    print_header("our learner's error", SOBOL, GREEDY, "moved by the gradient", "moved over greedy")
    for title, names in (("nine functions", nine), (WIDE, [WIDE])):
        for batch in (10, 50):
            sobol, greedy, moved = (logs(done, names, way, batch) for way in (SOBOL, GREEDY, OURS))
            print_row(
                [f"{title}, batches of {batch}", *map(mean, (sobol, greedy, moved)), ratio(moved, greedy)]
            )
    print_header("labels within two standard deviations", "mean", "the lowest function")
    for title, names in (("nine functions", nine), ("held out", list(HELD_OUT))):
        shares = [
            np.mean([np.array(found)[:, 1] for job, found in done.items() if job[:3] == (name, OURS, 10)])
            for name in names
        ]
        print_row([title, f"{np.mean(shares):.3f}", f"{min(shares):.3f}"])
    print_header(
        f"a goal of {GOAL} at {TOLERANCE:.0%} of the range", "runs", "stops", "largest true share at a stop"
    )
    for name in CERTIFIED:
        runs, stops, shares = np.reshape(
            [found for job, found in done.items() if job[:2] == (name, CAMPAIGN)], (-1, 3)
        ).T
        listed = ", ".join(f"{count:.0f}" for count in sorted(runs))
        print_row(
            [name, listed, f"{stops.sum():.0f} of {len(stops)}", f"{(shares * stops).max(initial=0):.3f}"]
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=pathlib.Path, help="CSV files of energy surfaces")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--leave-out", nargs="*", default=[], help=f"ways not to run, such as {KRIGING}")
    parser.add_argument("--jobs", type=int, help="processes; by default one for each core")
    parser.add_argument("--log", type=pathlib.Path, help="keep each run's scores here, and resume from them")
    options = parser.parse_args()
    surfaces = sorted(path.stem for path in options.folder.glob("*.csv")) if options.folder else []
    plan = [
        ([*FUNCTIONS, *surfaces], (OURS, PEER, KRIGING), 10),
        (NINE, (OURS, PEER, KRIGING), 0),
        ([*NINE, WIDE], (SOBOL, GREEDY), 10),
        ([*NINE, WIDE], (OURS, SOBOL, GREEDY), 50),
        (CERTIFIED, (CAMPAIGN,), 10),
    ]
    lines = options.log.read_text().splitlines() if options.log and options.log.exists() else []
    done = {tuple(job): found for job, found in map(json.loads, lines)}
    jobs = [
        (name, way, batch, seed)
        for names, ways, batch in plan
        for way in ways
        for name in names
        # A few of a surface's energies are outliers, so its error varies more with the split.
        for seed in range(options.seeds * (3 if name in surfaces else 1))
        if way not in options.leave_out and (name, way, batch, seed) not in done
    ]
    os.environ["OMP_NUM_THREADS"] = "1"
    with multiprocessing.get_context("spawn").Pool(options.jobs) as workers:
        for job, found in workers.imap_unordered(
            functools.partial(measure, options.folder), jobs, options.seeds
        ):
            done[job] = found
            if options.log:
                with options.log.open("a") as log:
                    print(json.dumps([job, found]), file=log)
    print_machine()
    report(done, surfaces)


if __name__ == "__main__":
    main()
