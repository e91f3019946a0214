"""From raw text: `python -m benchmarks.text FOLDER [ENCODER] [SEEDS]`, or `... FOLDER speed [ENCODER]`.

FOLDER holds CSV files with the columns `text` and `target`. An ENCODER of `tf-idf` is the default features.
"""

import csv
import gzip
import os
import pathlib
import subprocess
import sys
import tempfile
import time

import numpy as np
from sklearn.linear_model import LogisticRegression

import jalbounds as jb
from jalbounds.data.reader import read_features
from jalbounds.integrations.experiments.report import print_header, print_machine, print_row

LABELS, BATCH, TIMED_TEXTS = 350, 50, 20_000


def read(folder: str) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    found = {}
    for path in sorted(pathlib.Path(folder).glob("*.csv.gz")):
        with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
            rows = np.array([(row["text"], row["target"]) for row in csv.DictReader(file)], object)
        found[path.name.split(".")[0]] = rows[:, 0], rows[:, 1]
    return found


def errors(texts: np.ndarray, y: np.ndarray, encoder: str | None, seed: int) -> list[float]:
    """A campaign gets 3,000 rows, and its labels for audits count too. The others are the test."""
    order = np.random.default_rng(seed).permutation(len(y))
    pool, test = order[:3000], order[3000:]
    campaign = jb.Campaign(texts[pool], goal=0.1, encoder=encoder, seed=seed)
    for _ in range(LABELS // BATCH):
        campaign.tell(rows := campaign.ask(BATCH), y[pool][rows])
    # At length √10, as in the other benchmarks of embeddings; and with the best of three penalties.
    x = read_features(texts, np.isin(np.arange(len(y)), pool), encoder=encoder)[1][:]
    x *= (10 / np.mean(np.sum(x**2, axis=1))) ** 0.5
    fits = (
        LogisticRegression(C=c, max_iter=1000).fit(x[pool[:LABELS]], y[pool[:LABELS]]) for c in (1, 10, 100)
    )
    return [
        np.mean(campaign.model.predict(texts[test]) != y[test]),
        min(1 - fit.score(x[test], y[test]) for fit in fits),
    ]


def speed(folder: str, encoder: str = "tf-idf") -> None:
    """Each round is a new process. The sets' texts are repeated, each time with another last word."""
    texts, y = (np.concatenate(parts) for parts in zip(*read(folder).values(), strict=True))
    print_header("round", "labels", "seconds", "peak GB")
    with tempfile.TemporaryDirectory() as scratch:
        table, sheet = pathlib.Path(scratch, "t.csv"), pathlib.Path(scratch, "s.csv")
        with table.open("w", encoding="utf-8", newline="") as file:
            rows = ([at, texts[at % len(y)] + " please" * (at // len(y)), ""] for at in range(TIMED_TEXTS))
            csv.writer(file).writerows([["id", "text", "y"], *rows])
        command = [sys.executable, "-m", "jalbounds.cli", "next", table, "--target", "y", "--goal", "0.2"]
        command += ["--sheet", sheet, "--batch", str(BATCH)] + ["--encoder", encoder] * (encoder != "tf-idf")
        for number in range(8):
            began = time.perf_counter()
            _, status, usage = os.wait4(
                subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).pid, 0
            )
            assert status == 0
            print_row(
                [
                    number + 1,
                    number * BATCH,
                    f"{time.perf_counter() - began:.1f}",
                    f"{usage.ru_maxrss / 2**20:.2f}",
                ]
            )
            with sheet.open(encoding="utf-8-sig", newline="") as file:
                header, *lines = csv.reader(file)
            with sheet.open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows(
                    [header, *([key, y[int(rest[2]) % len(y)], *rest[1:]] for key, *rest in lines)]
                )


def main(folder: str, encoder: str = "tf-idf", seeds: str = "3") -> None:
    print_header("set", "features", "campaign", "random picks, logistic regression")
    for name, data in read(folder).items():
        found = [errors(*data, None if encoder == "tf-idf" else encoder, seed) for seed in range(int(seeds))]
        print_row([name, encoder, *(f"{mean:.3f}" for mean in np.mean(found, axis=0))])


if __name__ == "__main__":
    print_machine()
    speed(sys.argv[1], *sys.argv[3:]) if sys.argv[2:3] == ["speed"] else main(*sys.argv[1:])
