"""`jalbounds demo`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from jalbounds.cli import options
from jalbounds.progress import progress

if TYPE_CHECKING:
    from jalbounds.integrations.experiments.demo import DemoRound


def demo(figure: options.FigurePath = Path("jalbounds-demo.png"), seed: options.Seed = 0) -> None:
    """Run active learning on real data, print each round and save a figure."""
    from jalbounds.certify.sentences import at_most
    from jalbounds.core.terms.terms import TERMS
    from jalbounds.integrations.experiments.demo import AUDIT_ROWS, OTHER_RUNS, ROUNDS, run_demo

    print(
        "Active learning on the handwritten digits that ship with scikit-learn.\n"
        "Each round shows the bound that learns and picks, term by term, and three test errors: ours,\n"
        f"and a logistic regression's with margin sampling and with random picks ({OTHER_RUNS} runs).\n"
    )
    parts = (*TERMS, "total")
    print(
        "".join(f"{column:>11}" for column in ("labels", *parts, "jalbounds", "margin", "random")), flush=True
    )
    rounds = []
    with progress("Labelling", ROUNDS) as advance:
        for now in run_demo(seed):
            rounds.append(now)
            values = (*(getattr(now.bound, part) for part in parts), now.error, now.margin, now.random)
            print(f"{now.labels:>11}" + "".join(f"{float(value):>11.3f}" for value in values), flush=True)
            advance()
    last = rounds[-1]
    assert last.certified is not None
    print(
        f"\nThat bound is on the log loss, and {last.bound.guarantee}: an audit gives the guarantee.\n"
        f"The last model is wrong on {last.audit_errors} of {AUDIT_ROWS} more images. If the images are "
        "i.i.d., that certifies\n"
        f"with probability 0.95 that its error rate is at most {at_most(last.certified)}."
    )
    if figure:
        _draw(rounds, figure)
        print(f"Saved {figure}.")


def _draw(rounds: list[DemoRound], path: Path) -> None:
    from matplotlib.figure import Figure

    from jalbounds.core.terms.terms import TERMS
    from jalbounds.integrations.experiments.demo import AUDIT_ROWS

    canvas = Figure(figsize=(10, 4.4), layout="constrained")
    panels = canvas.subplot_mosaic([["error", "model"], ["error", "query"]], sharex=True)
    left = panels["error"]
    labels, last = [now.labels for now in rounds], rounds[-1]
    left.plot(labels, [now.error for now in rounds], "o-", linewidth=2, label="jalbounds")
    certified = f"certified by {AUDIT_ROWS} audit labels"
    left.plot(last.labels, last.certified or 0.0, "v", color="C2", markersize=9, label=certified)
    left.plot(labels, [now.margin for now in rounds], color="C1", label="margin sampling, logistic")
    left.plot(labels, [now.random for now in rounds], "--", color="black", label="random picks, logistic")
    left.set(title="Test error on handwritten digits", xlabel="labels", ylabel="error rate", ylim=(0, None))
    left.legend(frameon=False)
    for at, term in enumerate(TERMS):
        panel = panels["model" if term in ("risk", "complexity") else "query"]
        panel.plot(labels, [getattr(now.bound, term) for now in rounds], color=f"C{at + 3}", label=term)
        panel.legend(frameon=False, ncols=2)
    panels["model"].set(title="The terms of the bound that learns and picks", ylabel="log loss")
    panels["query"].set(xlabel="labels", ylabel="log loss", ylim=(0, None))
    canvas.savefig(path, dpi=110)
