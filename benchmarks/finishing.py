"""Finishing one table: `python -m benchmarks.finishing DATA [SEEDS] [tables|others|screening|rounds]`.

Every label that a person gives is counted. The peers run on the same rows.
"""

import csv
import gzip
import pathlib
import sys
import tempfile
from typing import NamedTuple

import jax
import numpy as np
from scipy import stats
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

import jalbounds as jb
from benchmarks.datasets import read
from benchmarks.processes import COMMAND, Cost, cost, write_table
from jalbounds.integrations.experiments.paths import clusters
from jalbounds.integrations.experiments.report import print_header, print_machine, print_row

TABLES = {"phoneme": 0.05, "spambase": 0.02, "mnist5k_pca50": 0.03}
OTHERS = {"magic": 0.05, "htru2": 0.015, "pendigits": 0.01, "segment": 0.02}
"""But for htru2, these chose no number of the rule."""
TOPICS = {"banking77": "card_payment_fee_charged", "clinc150": "transfer"}
ROWS, TEXTS, POSITIVES, RECALL, DELTA, BATCH = 4000, 3000, 60, 0.95, 0.05, 25
ROUNDS, PEER_SEEDS = 9, 15
PEER_TRAINS, PEER_CALIBRATES = (200, 400, 600, 800, 1200), (200, 400, 600, 800, 1200)


def finished(x: np.ndarray, y: np.ndarray, goal: float, seed: int) -> tuple[float, float]:
    """The labels until the stop, and the error of the final labels."""
    campaign, labels = jb.Campaign(x, task="classification", goal=goal, scope="table", seed=seed), 0
    while len(rows := campaign.ask(BATCH)):
        campaign.tell(rows, y[rows])
        labels += len(rows)
    return labels if campaign.status().stop else np.inf, float(np.mean(campaign.filled != y))


def by_peer(x: np.ndarray, y: np.ndarray, goal: float, seed: int) -> list[int]:
    """Its labels for each pair of sizes. Extra trees learn random rows, and more such rows set a cut-off.

    The cut-offs are tested in a fixed order, from the surest rows on, each by an exact binomial bound.
    """
    costs = []
    for trained in PEER_TRAINS:
        trees = ExtraTreesClassifier(200, random_state=seed).fit(x[:trained], y[:trained])
        sure, wrong = trees.predict_proba(x[trained:]).max(axis=1), trees.predict(x[trained:]) != y[trained:]
        for size in PEER_CALIBRATES:
            rest, kept = sure[size:], 0
            for cut in np.quantile(sure, np.linspace(1, 0, 201)) if len(rest) else ():
                errors = np.sum(wrong[:size] & (sure[:size] >= cut))
                if stats.binom.cdf(errors, size, min(goal * len(y) / len(rest), 1)) > DELTA:
                    break
                kept = np.sum(rest >= cut)
            costs.append(len(y) - kept)
    return costs


def tables(folder: pathlib.Path, goals: dict[str, float], seeds: int) -> None:
    print_header("table", "goal", "peer", "jalbounds", "ratio", "fewest to most", "worst final error")
    ratios = []
    for name, goal in goals.items():
        data, ours, peers = read(next(folder.glob(f"{name}.csv*"))), [], []
        # With few seeds, the best of the peer's 25 pairs of sizes would be the luckiest.
        for seed in range(max(seeds, PEER_SEEDS)):
            rows = np.random.default_rng(seed).permutation(len(data.y))[:ROWS]
            ours += [finished(data.x[rows], data.y[rows], goal, seed)] if seed < seeds else []
            peers.append(by_peer(data.x[rows], data.y[rows], goal, seed))
        (labels, errors), peer = np.array(ours).T, np.median(peers, axis=0).min()
        ratios.append(np.median(labels) / peer)
        spread = f"{labels.min():,.0f} to {labels.max():,.0f}"
        cells = (
            f"{peer:,.0f}",
            f"{np.median(labels):,.0f}",
            f"{ratios[-1]:.2f}",
            spread,
            f"{errors.max():.3f}",
        )
        print_row([name, goal, *cells])
        jax.clear_caches()
    print_row(["geometric mean", "", "", "", f"{np.exp(np.log(ratios).mean()):.2f}", "", ""])


class Screened(NamedTuple):
    """The labels until 95% were found, until the search was said to be dry, and until the stop."""

    found: float
    dry: float
    stop: float
    recall: float


def screened(texts: list[str], y: np.ndarray, seed: int) -> Screened:
    campaign = jb.Campaign(texts, goal=RECALL, metric="recall", positive=1, scope="table", seed=seed)
    order, dry = [], np.inf
    while len(rows := campaign.ask(BATCH)):
        campaign.tell(rows, y[rows])
        order += rows.tolist()
        dry = len(order) if dry == np.inf and "dried up" in campaign.status().advice else dry
    return Screened(
        _until_found(y, order),
        dry,
        len(order) if campaign.status().stop else np.inf,
        y[order].sum() / y.sum(),
    )


def screened_by_peer(texts: list[str], y: np.ndarray, seed: int) -> Screened:
    """Logistic regression on TF-IDF asks for the likeliest, until 100 in a row are negative.

    Then it draws random rows, with a hypergeometric test after every batch. Each test uses all of δ.
    """
    x, rng = TfidfVectorizer(sublinear_tf=True).fit_transform(texts), np.random.default_rng(seed)
    order = list(range(BATCH))
    while len(order) < len(y) and (y[order[-100:]].any() or not y[order].any()):
        scores = rng.random(len(y))
        if y[order].any():
            scores = (
                LogisticRegression(C=10, class_weight="balanced").fit(x[order], y[order]).decision_function(x)
            )
        scores[order] = -np.inf
        order += np.argsort(-scores)[: min(BATCH, len(y) - len(order))].tolist()
    dry, rest = len(order), rng.permutation(np.setdiff1d(np.arange(len(y)), order))
    order += rest[: _peers_draws(y[order].sum(), y[rest])].tolist()
    return Screened(_until_found(y, order), dry, len(order), y[order].sum() / y.sum())


def _peers_draws(before: int, rest: np.ndarray) -> int:
    """How many of the `rest` it reads, once it has found so many `before`."""
    sizes = np.append(np.arange(BATCH, len(rest), BATCH), len(rest))
    hits = np.cumsum(rest)[sizes - 1]
    too_many = ((before + hits) / RECALL + 1e-9).astype(int) + 1 - before
    return int(sizes[np.argmax(stats.hypergeom.cdf(hits, len(rest), too_many, sizes) <= DELTA)])


def _until_found(y: np.ndarray, order: list[int]) -> float:
    enough = np.cumsum(y[order]) >= RECALL * y.sum()
    return 1 + enough.argmax() if enough.any() else np.inf


def screening(folder: pathlib.Path, seeds: int) -> None:
    print_header(
        "texts", "positives", "who", "95% found", "dried up", "stop", "fewest to most", "worst recall"
    )
    for name, topic in TOPICS.items():
        with gzip.open(folder / "text" / f"{name}.csv.gz", "rt", encoding="utf-8") as file:
            texts, topics = np.array([(row["text"], row["target"]) for row in csv.DictReader(file)]).T
        positives = np.flatnonzero(topics == topic)[:POSITIVES]
        for who, screen in (("peer", screened_by_peer), ("jalbounds", screened)):
            runs = []
            for seed in range(seeds):
                rng = np.random.default_rng(seed)
                some = rng.permutation(np.flatnonzero(topics == topic))[: len(positives)]
                others = rng.permutation(np.flatnonzero(topics != topic))[: TEXTS - len(some)]
                rows = rng.permutation(np.append(some, others))
                runs.append(screen(texts[rows].tolist(), 1 * (topics[rows] == topic), seed))
            found, dry, stop, recall = np.array(runs).T
            medians = (f"{np.median(one):,.0f}" for one in (found, dry, stop))
            spread = f"{stop.min():,.0f} to {stop.max():,.0f}"
            print_row([name, len(positives), who, *medians, spread, f"{recall.min():.3f}"])


def rounds() -> None:
    """`next` as a new process, on 100,000 rows of 32 columns. The first two rounds fill its cache."""
    print_header("100,000 rows", "labels", "the median round", "the slowest")
    goals = {"a table": ["--goal", 0.02], "screening": ["--goal", 0.9, "--metric", "recall", "--positive", 1]}
    x = clusters(100_000, 32)
    for (job, options), truth in zip(
        goals.items(), (x[:, 0] > x[:, 1], x[:, 0] > np.quantile(x[:, 0], 0.995)), strict=True
    ):
        with tempfile.TemporaryDirectory() as name:
            folder, costs = pathlib.Path(name), []
            write_table(folder / "t.csv", *x.shape, 0)
            command = [
                *COMMAND,
                "next",
                "t.csv",
                "--target",
                "y",
                "--scope",
                "table",
                "--sheet",
                "s.csv",
                "--batch",
                100,
            ]
            for _ in range(ROUNDS):
                costs.append(cost([*command, *options], folder))
                with (folder / "s.csv").open(encoding="utf-8-sig", newline="") as file:
                    header, *rows = csv.reader(file)
                filled = [[key, int(truth[int(key[1:].split("-")[0])]), *rest] for key, _, *rest in rows]
                with (folder / "s.csv").open("w", newline="") as file:
                    csv.writer(file).writerows([header, *filled])
        print_row(
            [job, 100 * len(costs), Cost(*np.median(costs[2:], axis=0)), Cost(*np.max(costs[2:], axis=0))]
        )


def main(folder: str, seeds: str = "5", *parts: str) -> None:
    print_machine()
    for part in parts or ("tables", "others", "screening", "rounds"):
        if part == "rounds":
            rounds()
        elif part == "screening":
            screening(pathlib.Path(folder), int(seeds))
        else:
            tables(pathlib.Path(folder), {"tables": TABLES, "others": OTHERS}[part], int(seeds))


if __name__ == "__main__":
    main(*sys.argv[1:])
