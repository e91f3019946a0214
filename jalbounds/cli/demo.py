"""`jalbounds demo`."""

from pathlib import Path

import numpy as np

from jalbounds.certify.sentences import at_most
from jalbounds.cli import options
from jalbounds.experiments.demo import RANDOM_RUNS, ROUNDS, SETTING, DemoRound, run_demo
from jalbounds.progress import progress

_COLUMNS = ("labels", "risk", "shift", "complexity", "confidence", "bound", "true risk", "error", "random")


def demo(figure: options.FigurePath = Path("jalbounds-demo.png"), seed: options.Seed = 0) -> None:
    """Run active learning on real data, print each round and save a figure."""
    print(
        "Active learning on the Wisconsin breast cancer data that ships with scikit-learn.\n"
        f"Each round shows the paper's {SETTING} bound term by term, and the true hinge risk on the pool.\n"
        "'error' is the test error of a logistic regression on our picks, and 'random' its mean over\n"
        f"{RANDOM_RUNS} runs of random picks.\n"
    )
    print("".join(f"{column:>11}" for column in _COLUMNS), flush=True)
    rounds = []
    with progress("Labelling", ROUNDS) as advance:
        for now in run_demo(seed):
            rounds.append(now)
            b = now.bound
            values = (b.risk, b.shift, b.complexity, b.confidence, b.total, now.pool_risk, now.error)
            cells = "".join(f"{float(value):>11.3f}" for value in (*values, now.random_errors.mean()))
            print(f"{now.labels:>11}{cells}", flush=True)
            advance()
    last, audited = rounds[-1].bound, at_most(rounds[-1].audited)
    vacuous = f" and vacuous: no hinge loss here exceeds {float(last.trivial):.1f}" if last.vacuous else ""
    print(f"\nThe last bound is {last.guarantee}{vacuous}.")
    print(
        "Its terms steer the picks; an audit gives the guarantee. If the records are i.i.d., the test rows\n"
        f"certify with probability 0.95 that the last model's error rate is at most {audited}."
    )
    if figure:
        _draw(rounds, figure)
        print(f"Saved {figure}.")


def _draw(rounds: list[DemoRound], path: Path) -> None:
    from matplotlib.figure import Figure

    from jalbounds.plots import terms

    canvas = Figure(figsize=(10, 4.2), layout="constrained")
    left, right = canvas.subplots(1, 2)
    labels, random = [now.labels for now in rounds], np.array([now.random_errors for now in rounds])
    left.plot(labels, [now.error for now in rounds], "o-", linewidth=2, label="jalbounds")
    left.plot(labels, random.mean(axis=1), "--", color="black", label="random picks: mean and middle half")
    left.fill_between(labels, *np.quantile(random, [0.25, 0.75], axis=1), color="black", alpha=0.1, lw=0)
    left.set(title="Test error on breast cancer", xlabel="labels", ylabel="error rate", ylim=(0, None))
    left.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=2, frameon=False, fontsize="small")
    terms([now.bound for now in rounds], labels=labels, true_risk=[now.pool_risk for now in rounds], ax=right)
    right.set_title("The published bound on the hinge loss")
    canvas.savefig(path, dpi=110)
