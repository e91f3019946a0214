"""What is a source worth? Run `python -m benchmarks.source IMAGES_FOLDER [DATA_FOLDER]`.

The first folder holds Fashion-MNIST, and the second the tables and Office-Caltech. Every label counts, so
`train_certified` trains on about half as many as its peers, and certifies on the rest.
"""

import argparse
import contextlib
import dataclasses
import functools
import itertools
import json
import pathlib
import time
from collections.abc import Callable, Iterator
from unittest import mock

import jax
import numpy as np
from scipy import stats

import jalbounds as jb
from benchmarks import shifts, source_peers
from benchmarks.shifts import Shift
from jalbounds.api.networks import adapting
from jalbounds.api.networks.split import certifying_labels
from jalbounds.core.bounds import source as bounds
from jalbounds.integrations.experiments.report import print_header, print_machine, print_row
from jalbounds.integrations.networks import from_linen
from jalbounds.learning import adaptation

OURS, SKADA, LABELS, TABLE_LABELS = "jalbounds", "skada's best", (0, 50, 100, 300), 50
IMAGES = "rotated", "hazy", "rotated, other shares", "none, other shares", "none"
HELD_OUT = "sheared", "shrunk", "dark", "covered", "noisy"
OTHERS = "amazon to webcam", "caltech to dslr", "magic split by 0", "segment split by 1"
TABLES = ("spambase", "segment", "protein", "energy", "clinc150"), ("0", "drift", "biased", "shuffled")
"""No default was chosen on these."""
PARTS = "transport", "the Rademacher term", "the learned weights", "the soft query"

Result = dict[str, float]


def shift_named(folders: argparse.Namespace, name: str, seed: int) -> Shift:
    if " to " in name:
        return shifts.photographs(folders.data, *name.split(" to "), seed)
    if name.split(", ")[0] in TABLES[0]:
        return shifts.table(folders.data, *name.split(", "), seed)
    if " split by " not in name:
        return shifts.images(folders.images, name, seed)
    shift = shifts.table(folders.data, *name.split(" split by "), seed)
    centre, spread = shift.source.x.mean(0), shift.source.x.std(0) + 1e-6
    return Shift(*(dataclasses.replace(one, x=(one.x - centre) / spread) for one in vars(shift).values()))


def ours(shift: Shift, budget: int, seed: int, **options) -> Result:
    network, x, began = source_peers.network_for(shift), shift.pool.x.astype("f"), time.perf_counter()
    run = jb.train_certified(
        from_linen(network, x),
        x,
        lambda rows: shift.pool.y[rows],
        budget=budget,
        n_classes=network.classes,
        key=jax.random.key(seed),
        source=(shift.source.x.astype("f"), shift.source.y),
        **options,
    )
    error = source_peers.wrong(network, run.params, shift.test.x, shift.test.y).mean()
    return {"error": error, "bound": float(run.bound.total), "seconds": time.perf_counter() - began}


def peer(shift: Shift, source_x: np.ndarray, picks: str, counts: tuple[int, ...], seed: int) -> Result:
    """The errors, and the mean binomial bound from 150 test rows on the network that 150 labels train."""
    network, halves = source_peers.network_for(shift), (150,) * (300 in counts)
    found = source_peers.fine_tuned(shift, source_x, picks, counts + halves, seed)
    wrong = {
        count: source_peers.wrong(network, one, shift.test.x, shift.test.y) for count, one in found.items()
    }
    result = {str(count): wrong[count].mean() for count in counts}
    if halves:
        errors = wrong[150][: len(wrong[150]) // 150 * 150].reshape(-1, 150).sum(1)
        result["bound"] = stats.beta.ppf(0.95, errors + 1, 150 - errors).mean()
    return result


def mean_bound(error: float, labels: int) -> float:
    """The binomial bound's mean over certifying samples, which has less noise than one run's bound."""
    errors = np.arange(labels + 1)
    return stats.binom.pmf(errors, labels, error) @ np.append(
        stats.beta.ppf(0.95, errors[1:], errors[:0:-1]), 1
    )


def by_budget(shift: Shift, seed: int, counts: tuple[int, ...]) -> dict[str, Result]:
    runs = {count: ours(shift, count, seed) for count in counts}
    return {OURS: {str(count): run["error"] for count, run in runs.items()} | runs[max(counts)]}


def peers(shift: Shift, seed: int, counts: tuple[int, ...]) -> dict[str, Result]:
    """Of skada's methods, that with the least test error before any label goes on to CLUE's picks."""
    found = {}
    for picks in ("random", "CLUE")[: 1 + bool(max(counts))]:
        found[f"fine-tuned, {picks}"] = peer(shift, shift.source.x, picks, counts, seed)
    mapped = source_peers.mapped_by_skada(shift).values()
    tried = [(peer(shift, x, "CLUE", (0,), seed), x) for x in mapped]
    best, x = min(tried, key=lambda pair: pair[0]["0"])
    return found | {SKADA: peer(shift, x, "CLUE", counts, seed) if max(counts) else best}


@contextlib.contextmanager
def without(part: str) -> Iterator[dict]:
    """Gives the options for `train_certified`."""
    no_class = functools.partial(adaptation.Adaptation, bound=bounds.SourceBound(radius=0.0))
    patches = {
        "transport": mock.patch.object(bounds, "relaxed_transport", lambda cost, *_: 0 * cost.sum()),
        "the Rademacher term": mock.patch.object(adapting, "Adaptation", no_class),
        "the learned weights": mock.patch.dict(adaptation._RATES, classes=0.0, new=0.0),
    }
    with patches.get(part, contextlib.nullcontext()):
        yield {"picks": "random"} if part == "the soft query" else {}


def left_out(shift: Shift, seed: int, options: dict) -> Result:
    return {str(count): ours(shift, count, seed, **options)["error"] for count in (0, 100)}


def on_table(shift: Shift, seed: int) -> Result:
    """All three ways get the same random labels."""
    (old, pool, test), task = vars(shift).values(), shift.pool.task
    y = np.where(np.arange(len(pool.y)) < TABLE_LABELS, pool.y, np.nan)
    models = {
        OURS: jb.learn(pool.x, y, source=(old.x, old.y), task=task, seed=seed),
        "pooled": jb.learn(np.vstack([pool.x, old.x]), np.append(y, old.y), task=task, seed=seed),
        "ignored": jb.learn(pool.x, y, task=task, seed=seed),
    }
    gaps = {way: np.abs(model.predict(test.x) - test.y) for way, model in models.items()}
    return {
        way: np.mean(gap / test.y.std() if task == "regression" else gap > 0) for way, gap in gaps.items()
    }


def kept(path: pathlib.Path | None, name: str, compute: Callable[[], dict]) -> dict:
    """`compute()`, unless the file of results has it already."""
    lines = path.read_text().splitlines() if path and path.exists() else []
    if name in (known := dict(map(json.loads, lines))):
        return known[name]
    found = compute()
    if path:
        with path.open("a") as file:
            print(json.dumps([name, found]), file=file)
    return found


def spread(values: list[float]) -> str:
    return f"{np.mean(values):.3f} ± {stats.sem(values):.3f}" if len(values) > 1 else f"{values[0]:.3f}"


def print_networks(runs: dict[str, list[dict[str, Result]]], counts: tuple[int, ...]) -> None:
    titles = {str(count): f"{count} labels" for count in counts}
    titles |= {"bound": "certified, 300"} if 300 in counts else {}
    print_header("shift", "way", *titles.values())
    for name, seeds in runs.items():
        for way in seeds[0]:
            print_row([name, way, *(spread([one[way][key] for one in seeds]) for key in titles)])
    print_header(
        "shift", "no label, over the source model", *(f"{one}, over the best peer" for one in titles.values())
    )
    for name, seeds in runs.items():
        mean = {way: {key: np.mean([one[way][key] for one in seeds]) for key in titles} for way in seeds[0]}
        own = mean.pop(OURS)
        ratios = [own[key] / min(one[key] for one in mean.values()) for key in titles]
        print_row(
            [name, *(f"{ratio:.2f}" for ratio in (own["0"] / mean["fine-tuned, random"]["0"], *ratios))]
        )


def by_seed(
    given: argparse.Namespace, name: str, title: str, job: Callable[[Shift, int], dict]
) -> list[dict]:
    """The `job`'s result for each seed of the shift of this `name`."""

    def compute(seed: int) -> dict:
        return job(shift_named(given, name, seed), seed)

    # A process that keeps every compiled program runs out of memory maps.
    jax.clear_caches()
    names = {seed: f"{name}; {title}; {seed}" for seed in range(given.seeds)}
    return [kept(given.results, one, functools.partial(compute, seed)) for seed, one in names.items()]


def compared(given: argparse.Namespace, name: str, counts: tuple[int, ...]) -> list[dict[str, Result]]:
    both = (
        by_seed(given, name, job.__name__, functools.partial(job, counts=counts))
        for job in (by_budget, peers)
    )
    return [_with_mean_bound(own) | others for own, others in zip(*both, strict=True)]


def _with_mean_bound(own: dict[str, Result]) -> dict[str, Result]:
    """The peers' bounds are such means too."""
    return {OURS: own[OURS] | {"bound": mean_bound(own[OURS]["error"], certifying_labels(300))}}


def print_parts(given: argparse.Namespace) -> None:
    print_header("left out", *(f"{name}, {count} labels" for name in IMAGES[:3] for count in (0, 100)))
    for part in PARTS:
        with without(part) as options:
            runs = [
                by_seed(given, name, part, functools.partial(left_out, options=options))
                for name in IMAGES[:3]
            ]
        print_row([part, *(spread([one[key] for one in seeds]) for seeds in runs for key in ("0", "100"))])


def print_tables(given: argparse.Namespace) -> None:
    print_header("table and source", OURS, "pooled", "ignored", "over the better")
    ratios = []
    for name in map(", ".join, itertools.product(*TABLES)):
        seeds = by_seed(given, name, "tables", on_table)
        own, *others = ([one[way] for one in seeds] for way in seeds[0])
        ratios.append(np.mean(own) / min(map(np.mean, others)))
        print_row([name, *map(spread, (own, *others)), f"{ratios[-1]:.2f}"])
    print(f"\nGeometric mean of the ratios: {stats.gmean(ratios):.3f}")


def main() -> None:
    networks = {"images": (IMAGES, LABELS), "held-out": (HELD_OUT, (0,)), "others": (OTHERS, (0, 50))}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images")
    parser.add_argument("data", nargs="?")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=[*networks, "parts", "tables"])
    parser.add_argument("--results", type=pathlib.Path, help="a file that keeps results, to resume from")
    given = parser.parse_args()
    print_machine()
    for section in given.only or ["images", "held-out", "parts", *["others", "tables"] * bool(given.data)]:
        if section in networks:
            names, counts = networks[section]
            print_networks({name: compared(given, name, counts) for name in names}, counts)
        else:
            {"parts": print_parts, "tables": print_tables}[section](given)


if __name__ == "__main__":
    main()
