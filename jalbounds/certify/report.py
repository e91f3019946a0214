"""A bound as a report that a person can act on."""

import dataclasses
from typing import Any

import numpy as np

from jalbounds.certify.certificate import Certificate
from jalbounds.certify.sentences import at_most, claim, confidence_level, listed, plain_fields
from jalbounds.core.terms.terms import TERMS, Terms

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
    predictions: np.ndarray = dataclasses.field(repr=False, compare=False)
    fitted: Any = dataclasses.field(default=None, repr=False, compare=False)
    """The model itself, as in `Report.model`."""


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
    """The error of the best constant answer on the labels; for a setting, the worst loss of a score of 0."""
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
    model: Any = dataclasses.field(kw_only=True, default=None, repr=False, compare=False)
    """The bounded model, with `predict`: a `LearnedModel` or, for a setting, one with its `params`."""
    certificate: Certificate = dataclasses.field(kw_only=True, default=None, repr=False, compare=False)  # type: ignore[assignment]

    @property
    def vacuous(self) -> bool:
        return not self.bound < self.trivial

    @property
    def dominant(self) -> str:
        """The name of the largest term."""
        return max(self.terms, key=self.terms.__getitem__)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON."""
        others = [plain_fields(figure) for figure in self.others]
        return plain_fields(self) | {"others": others, "vacuous": self.vacuous, "dominant": self.dominant}

    def __str__(self) -> str:
        chance = f"probability {confidence_level(self.delta)}" if self.spent else "certainty"
        lines = [f"{claim(self, chance)}.", f"This is {self.guarantee}: {_MEANINGS[self.guarantee]}."]
        if self.vacuous:
            lines.append(f"It is vacuous: no better than {self.trivial:.4g}, which a constant answer gets.")
        lines.append(f"Terms of the {self.form} form, from {self.labels} labelled rows of {self.rows}:")
        for name, value in self.terms.items():
            lines.append(f"  {name:<11}{value:>10.4g}{'  (largest)' * (name == self.dominant)}")
        others = [f"{at_most(o.bound)} for {o.model} ({o.form})" for o in self.others]
        lines += listed("It assumes:", self.assumptions) + listed("Also computed:", others)
        return "\n".join(lines + listed("To do better:", self.advice))


def terms_in_units(result: Terms, unit: float) -> dict[str, float]:
    """The four terms as plain numbers, where a loss of 1 is `unit` to the user."""
    return {name: float(getattr(result, name)) * unit for name in TERMS}


def advise(
    report: Report,
    *,
    named_setting: bool,
    smooth: bool,
    range_read_off: bool,
    commonest: tuple[Any, float] | None,
) -> tuple[str, ...]:
    """What would help, the most useful first, and what it costs. `commonest` is a class and its error."""
    advice = []
    if commonest is not None and commonest[1] <= report.bound:
        advice.append(
            f"always predicting the commonest class, {commonest[0]!r}, errs on about {commonest[1]:.3g} of "
            "rows like the labelled ones: it does as well as this bound, which so shows no skill. For a rare "
            "class, aim at its recall, with a campaign"
        )
    if report.design is None:
        advice.append("only if every labelled row was drawn at random, say so with the design 'sampled'")
    if report.design != "sampled" and (report.vacuous or report.guarantee == "indicative"):
        advice.append("audit the model: label rows drawn at random from the rest, which certifies any model")
    elif named_setting and report.design == "sampled":
        advice.append("name no setting: the forms that need no bound over a whole class are far tighter")
    advice.append(_on_the_largest_term(report, smooth))
    lower = [other for other in report.others if other.bound < report.bound]
    if lower and lower[0].bound < report.trivial:
        advice.append(f"there is a lower bound for {lower[0].model}, though it usually errs more")
    if range_read_off:
        advice.append(
            "if you know the range of the labels without looking at them, state it (y_range or y_max), "
            "so that it is not an assumption"
        )
    if report.spent and report.guarantee != "indicative":
        advice.append(
            "each further try (more labels, an audit, another design, setting or seed) spends its own delta: "
            f"the better of this result and one more fails with probability up to {2 * report.delta:.3g}. "
            f"To keep {report.delta:.3g} over k tries, fix k before the first and give each delta / k"
        )
    return tuple(advice)


def _on_the_largest_term(report: Report, smooth: bool) -> str:
    # Labels that come another way would make the stated design false.
    how = {"sampled": ", drawn at random as these were", "chosen": ", picked without regard to any label"}
    same_way = how.get(report.design or "", "")
    if report.dominant == "risk":
        return (
            f"the model's own errors dominate: it needs more labels to learn from{same_way}, or better "
            "features; features chosen with these labels need new labels for a bound"
        )
    if report.dominant != "shift":
        needed = f"{4 * report.labels} labels or more{same_way}"
        return f"the {report.dominant} term dominates: halving it takes {needed}"
    if report.design == "sampled":
        return "the shift dominates: make a new draw, without these rows' labels, closer to uniform"
    if smooth:
        return f"the shift dominates: label rows that lie far from every labelled row{same_way}"
    return (
        "the shift dominates, since any unlabelled row may have the worst loss; "
        "if you know how fast labels can change, without looking at them, state the label smoothness"
    )
