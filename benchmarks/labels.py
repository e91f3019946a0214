"""How good a model do few labels give? Run `python -m benchmarks.labels [DATA_FOLDER]`.

Ten rows start labelled, and nine rounds of ten follow; for embeddings, 50 and six of 50. A run's score
is a model's mean test error over the rounds. Scores are averaged over seeds, divided by those of random picks
with the judge, and combined over the data sets by their geometric mean.
"""

import argparse
import functools
import json
import multiprocessing
import os
import pathlib
import warnings

import numpy as np

from benchmarks import datasets, pipelines, public
from benchmarks.pipelines import ABLATIONS, BASELINE, OURS, PAPER, SHARE
from jalbounds.integrations.experiments.report import print_header, print_row

HELD_OUT = {
    "german_credit",
    "htru2",
    "magic",
    "pendigits",
    "segment",
    "airfoil",
    "energy",
    "protein",
    "clinc150",
    "pc1",
    "shuttle",
    "flare",
    "satimage",
    "baseball",
    "treasury",
    "power_lines",
    "fish_toxicity",
}
"""These played no part in choosing the defaults."""
FIRST_FRESH_SEED = 100
OPEN_GROUPS = "classification", "regression", "embeddings"
FOR_THE_PAPER = {"phoneme", "magic", "htru2", "abalone", "power_plant", "protein"}
"""The paper's bound compiles for a minute for each shape of pool. These sets have one shape."""

Scores = dict[tuple[str, int], dict[str, float]]
"""By data set and seed, each pipeline's score."""


@functools.cache
def groups(folder: str | None) -> dict[str, dict[str, datasets.Dataset]]:
    tables = datasets.load(folder, most_rows=50_000)
    skewed = {name: public.read(name) for name in public.SKEWED} if folder else {}
    found = {
        kind + task: {name: one for name, one in sets.items() if one.task == task}
        for kind, sets in (("", tables), ("skewed tables, ", skewed))
        for task in ("classification", "regression")
    }
    return found | {
        "embeddings": datasets.embeddings(folder) if folder else {},
        "hard tables": datasets.hard_tables(),
    }


def measure(folder: str | None, job: tuple[str, str, int, str]) -> tuple[tuple, dict[str, float]]:
    warnings.simplefilter("ignore")
    group, name, seed, way = job
    split, *schedule = (
        (datasets.split_embeddings, 50, 6) if group == "embeddings" else (datasets.split, 10, 9)
    )
    run = pipelines.Run(*split(groups(folder)[group][name], seed), seed, *schedule)
    return job, ABLATIONS[way](run, way) if way in ABLATIONS else getattr(pipelines, way)(run)


def relative(scores: np.ndarray, random: np.ndarray) -> str:
    """The geometric mean ratio of `(data sets, seeds)` scores, and its standard error by the delta method."""
    if not len(scores):
        return ""
    means = scores.mean(1, keepdims=True), random.mean(1, keepdims=True)
    ratio = np.exp(np.log(means[0] / means[1]).mean())
    variances = np.var(scores / means[0] - random / means[1], axis=1, ddof=1) / scores.shape[1]
    return f"{ratio:.3f} ± {ratio * variances.sum() ** 0.5 / len(scores):.3f}"


def table(scores: Scores, names: list[str], seeds: range, way: str) -> np.ndarray:
    return np.array([[scores[name, seed].get(way, np.nan) for seed in seeds] for name in names])


def report(group: str, names: list[str], scores: Scores, seeds: range) -> None:
    print_header(f"{group}, seeds {seeds[0]} to {seeds[-1]}", "all sets", "held out", *names)
    random, held = table(scores, names, seeds, BASELINE), np.isin(names, list(HELD_OUT))
    ways = {way for name in names for way in scores[name, seeds[0]]} - {BASELINE, SHARE, *ABLATIONS}
    for way in sorted(ways, key=lambda way: (way != OURS, way)):
        own = table(scores, names, seeds, way)
        each = [f"{ratio:.2f}".replace("nan", "") for ratio in own.mean(1) / random.mean(1)]
        means = [relative(own, random), relative(own[held], random[held])]
        print_row([way, *("" if "nan" in mean else mean for mean in means), *each])


def report_ablations(names: dict[str, list[str]], scores: Scores, seeds: range) -> None:
    print_header(f"error over that of the whole, seeds {seeds[0]} to {seeds[-1]}", *names)
    for way in (*ABLATIONS, SHARE):
        cells = []
        for sets in names.values():
            own = table(scores, sets, seeds, way)
            whole = np.ones(own.shape) if way == SHARE else table(scores, sets, seeds, OURS)
            run = ~np.isnan(own).any(axis=1)
            cells.append(relative(own[run], whole[run]))
        print_row([way, *cells])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", nargs="?", help="CSV and .npz files; by default sets that ship with scikit-learn"
    )
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--fresh-seeds", type=int, default=2)
    parser.add_argument("--ablation-seeds", type=int, default=2)
    parser.add_argument("--leave-out", nargs="*", default=[], help="ways not to run, such as peers")
    parser.add_argument("--jobs", type=int, help="processes; by default one for each core")
    parser.add_argument("--log", type=pathlib.Path, help="keep each run's scores here, and resume from them")
    options = parser.parse_args()
    names = {group: list(sets) for group, sets in groups(options.folder).items() if sets}
    usual_groups = {group: names[group] for group in OPEN_GROUPS if group in names}
    tables = {task: names[task] for task in ("classification", "regression") if task in names}
    usual, fresh = range(options.seeds), range(FIRST_FRESH_SEED, FIRST_FRESH_SEED + options.fresh_seeds)
    few = range(min(options.ablation_seeds, options.seeds))
    plan = [
        (names, usual, "baseline", "ours", "peers", "for_the_judge"),
        (tables, usual, "one_scan"),
        (usual_groups, fresh, "baseline", "ours", "peers"),
        (tables, few, *ABLATIONS),
    ]
    jobs = [
        (group, name, seed, way)
        for chosen, seeds, *ways in plan
        for way in ways
        for group in chosen
        for name in chosen[group]
        for seed in seeds
        # Regression has no graph.
        if (group, way) != ("regression", "no unlabelled rows")
        and (way != "for_the_judge" or group in ("classification", "embeddings"))
        and way not in options.leave_out
        and (way != PAPER or name in FOR_THE_PAPER or not options.folder)
    ]
    lines = options.log.read_text().splitlines() if options.log and options.log.exists() else []
    done = {tuple(job): found for job, found in map(json.loads, lines)}
    os.environ["OMP_NUM_THREADS"] = "1"
    # Each compiled program holds memory maps, of which Linux allows a process only so many.
    with multiprocessing.get_context("spawn").Pool(options.jobs, maxtasksperchild=40) as workers:
        work = functools.partial(measure, options.folder)
        for job, found in workers.imap_unordered(work, [job for job in jobs if job not in done]):
            done[job] = found
            if options.log:
                with options.log.open("a") as log:
                    print(json.dumps([job, found]), file=log)
    scores: Scores = {}
    for (_, name, seed, _), found in done.items():
        scores.setdefault((name, seed), {}).update(found)
    for chosen, seeds in ((names, usual), (usual_groups, fresh)):
        for group, sets in chosen.items() if seeds else ():
            report(group, sets, scores, seeds)
    if few:
        report_ablations(tables, scores, few)


if __name__ == "__main__":
    main()
