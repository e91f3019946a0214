"""Tables that break a premise of "You can stop", and users who label them to the end."""

import numpy as np
import pandas as pd

from tests.cli.desk import as_json, read_rows, write_rows


def subjects(count, each, noise, *, coin=True, seed=0, columns=6):
    """Rows around a point for each subject. Its class is a coin, or else the sign of its first column."""
    rng = np.random.default_rng(seed)
    who, centres = rng.permutation(np.repeat(np.arange(count), each)), rng.normal(size=(count, columns))
    centres[:, 0] += 0 if coin else 2 * np.sign(centres[:, 0])
    classes = np.where(rng.random(count) < 0.5 if coin else centres[:, 0] > 0, "cat", "dog")
    return centres[who] + noise * rng.normal(size=(len(who), columns)), classes[who], who


def easy(rows, seed=0):
    x = np.random.default_rng(seed).normal(size=(rows, 3))
    x[:, 0] += 2 * np.sign(x[:, 0])
    return x, np.where(x[:, 0] > 0, "cat", "dog")


def leaky(rows, given, seed=0):
    """Coin flips, beside the mean of the given labels in each row's town, most of which have one row."""
    rng = np.random.default_rng(seed)
    y, town = rng.integers(2, size=rows), rng.integers(10 * rows, size=rows)
    means = pd.Series(y[:given]).groupby(town[:given]).mean()
    x = np.column_stack([pd.Series(town).map(means).fillna(0.5), rng.normal(size=rows)])
    return x, np.where(y, "cat", "dog")


def frame(x, **more):
    return pd.DataFrame(x, columns=[f"x{at}" for at in range(x.shape[1])]).assign(**more)


def finish(campaign, y, size=100, most=None):
    """Label until it ends, or `most` labels are spent. Return its last status."""
    spent = 0
    while spent < (most or len(y)) and len(rows := campaign.ask(size)):
        campaign.tell(rows, y[rows])
        spent += len(rows)
    return campaign.status()


class Loop:
    """A table on disk, whose first `given` rows come with their labels."""

    def __init__(self, folder, table, y, given=0, name="t.csv"):
        self.folder, self.table, self.sheet, self.y = folder, folder / name, folder / "next.csv", y
        self.record = folder / f"{name}.jalbounds.json"
        table = table.assign(y=np.where(np.arange(len(y)) < given, y, ""))
        table.to_excel(self.table, index=False) if name.endswith("xlsx") else table.to_csv(
            self.table, index=False
        )

    def __call__(self, command, *more):
        return as_json(command, self.table, *more)

    def next(self, *more, batch=100):
        return self("next", "--target", "y", "--sheet", self.sheet, "--batch", batch, *more)

    def fill(self):
        rows = read_rows(self.sheet)
        write_rows(
            self.sheet, [row | {"y": self.y[int(row["jalbounds_row"][1:].split("-")[0])]} for row in rows]
        )

    def finish(self, *options, rounds=30, batch=100):
        state = self.next(*options, batch=batch)
        while state["rows"] and (rounds := rounds - 1):
            self.fill()
            state = self.next(batch=batch)
        return state

    def by_hand(self, *options, train=60, audit=100):
        """`query`, `label`, `audit` and `label`."""
        self("query", "--target", "y", "--sheet", self.sheet, "--batch", train, *options)
        self.fill()
        self("label", self.sheet)
        self("audit", "--sheet", self.sheet, "--batch", audit)
        self.fill()
        return self("label", self.sheet)
