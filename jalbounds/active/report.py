"""A bound as a report that a person can act on."""

import dataclasses
from typing import Any

import numpy as np

from jalbounds.active.rounding import at_most, confidence_level
from jalbounds.bounds.result import TERMS, Bound

_MEANINGS = {
    "certified": "proved from the stated design and ranges",
    "conditional": "proved if an assumption on the labels holds, which the data cannot confirm",
    "indicative": "computed by the formula, but not proved for this case",
}


@dataclasses.dataclass(frozen=True)
class Figure:
    """One of the bounds that `evaluate` computed. They all hold together, with probability 1 − δ."""

    form: str
    model: str
    bound: float
    predictions: np.ndarray | None = dataclasses.field(repr=False, compare=False)
    """None for a randomised model."""


@dataclasses.dataclass(frozen=True)
class Report:
    """What `evaluate` found, in the units of the labels. `str()` explains it."""

    bound: float
    terms: dict[str, float]
    """`risk`, `shift`, `complexity` and `confidence`, which add up to `bound`."""
    guarantee: str
    assumptions: tuple[str, ...]
    subject: str
    """The quantity that is bounded."""
    form: str
    design: str | None
    task: str
    trivial: float
    """What needs no label: the error of guessing, or the worst loss of a score of 0."""
    delta: float
    spent: dict[str, float]
    """The share of `delta` that each random step took."""
    rows: int
    labels: int
    advice: tuple[str, ...]
    """What would tighten the bound or strengthen its guarantee."""
    others: tuple[Figure, ...]
    predictions: np.ndarray = dataclasses.field(repr=False, compare=False)
    """The bounded model's prediction for each row. `to_dict` leaves them out."""

    @property
    def vacuous(self) -> bool:
        return not self.bound < self.trivial

    @property
    def dominant(self) -> str:
        """The name of the largest term."""
        return max(self.terms, key=self.terms.__getitem__)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON."""
        return _without_predictions(self) | {
            "assumptions": list(self.assumptions),
            "advice": list(self.advice),
            "others": [_without_predictions(figure) for figure in self.others],
            "vacuous": self.vacuous,
            "dominant": self.dominant,
        }

    def __str__(self) -> str:
        claim = f"{self.subject} is at most {at_most(self.bound)}."
        if self.guarantee == "indicative":
            opening = f"The formula suggests that {claim}"
        else:
            chance = f"probability {confidence_level(self.delta)}" if self.spent else "certainty"
            opening = f"With {chance}, {claim}"
        lines = [opening, f"This is {self.guarantee}: {_MEANINGS[self.guarantee]}."]
        if self.vacuous:
            lines.append(f"It is vacuous: no better than {self.trivial:.4g}, which needs no labels.")
        lines.append(f"Terms of the {self.form} form, from {self.labels} labelled rows of {self.rows}:")
        lines += [
            f"  {name:<11}{value:>10.4g}{'  (largest)' * (name == self.dominant)}"
            for name, value in self.terms.items()
        ]
        sections = {
            "It assumes:": self.assumptions,
            "Also computed:": [f"{at_most(o.bound)} for {o.model} ({o.form})" for o in self.others],
            "To do better:": self.advice,
        }
        for title, entries in sections.items():
            lines += [title, *(f"  - {entry}" for entry in entries)] if entries else []
        return "\n".join(lines)


def terms_in_units(result: Bound, unit: float) -> dict[str, float]:
    """The four terms as plain numbers, where a loss of 1 is `unit` to the user."""
    return {name: float(getattr(result, name)) * unit for name in TERMS}


def advise(report: Report, *, named_setting: bool, smooth: bool, range_read_off: bool) -> tuple[str, ...]:
    """What would help, the most useful first."""
    audit = "audit the model: label rows drawn at random from the rest, which certifies any model"
    advice = []
    if report.design is None:
        advice.append("if the labelled rows were drawn at random, say so with the design 'sampled'")
    if report.design != "sampled" and (report.vacuous or report.guarantee == "indicative"):
        advice.append(audit)
    elif named_setting and report.design == "sampled":
        advice.append("name no setting: the forms that need no bound over a whole class are far tighter")
    if report.dominant == "risk":
        advice.append(
            "the model's own errors dominate: it needs better features or more labels to learn from"
        )
    elif report.dominant != "shift":
        advice.append(
            f"the {report.dominant} term dominates: halving it takes {4 * report.labels} labels or more"
        )
    elif report.design == "sampled":
        advice.append("the shift dominates: draw from a distribution closer to the pool's")
    elif smooth:
        advice.append("the shift dominates: label rows that lie far from every labelled row")
    else:
        advice.append(
            "the shift dominates, since any unlabelled row may have the worst loss; "
            "if you know how fast labels can change, state the label smoothness"
        )
    if any(other.predictions is not None and other.bound < report.bound for other in report.others):
        advice.append("the model before retraining has a lower bound, though it usually errs more")
    if range_read_off:
        advice.append("state the range of the labels (y_range or y_max), so that it is not an assumption")
    return tuple(advice)


def _without_predictions(result: Any) -> dict[str, Any]:
    return {field.name: getattr(result, field.name) for field in dataclasses.fields(result) if field.repr}
