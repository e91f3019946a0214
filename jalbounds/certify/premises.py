"""The one rule for the guarantee word: a bound is as strong as its weakest premise."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from jalbounds.checks import check_choice

GUARANTEES = ("certified", "conditional", "indicative")
"""From the strongest to the weakest."""

DESIGNS = {
    "sampled": "the labelled rows were drawn at random (uniformly, or with replacement from the stated "
    "distribution), and their number was fixed before their labels were seen",
    "chosen": "all labelled rows and their weights were fixed before any of their labels was seen, "
    "and labels are independent given the features; the risk is a mean over that noise",
    "noise-free": "each row has one fixed label; the rows may have been picked in any way",
    "adaptive": "later rows were picked with the help of earlier labels",
}


@dataclasses.dataclass(frozen=True)
class Premise:
    """Something that a bound rests on, and the strongest word that it allows."""

    text: str
    allows: str


def stated(text: str) -> Premise:
    """A fact about the design or a range, which the user is in a position to know."""
    return Premise(text, "certified")


def unconfirmable(text: str) -> Premise:
    """An assumption on the labels that data can refute and never confirm."""
    return Premise(text, "conditional")


def unproved(text: str) -> Premise:
    """A gap in the proof: a design it does not cover, an estimate that errs low, a refuted assumption."""
    return Premise(f"not proved: {text}", "indicative")


def design_premise(design: str | None, covered: Iterable[str]) -> Premise:
    """What `design` gives a form whose proof covers the designs in `covered`."""
    if design is None:
        return unproved("how the labelled rows were picked is unknown")
    check_choice("design", design, DESIGNS)
    if design not in covered:
        return unproved(f"this form does not cover the {design} design ({DESIGNS[design]})")
    return stated(DESIGNS[design])


def verdict(premises: Iterable[Premise]) -> dict[str, Any]:
    """The `guarantee` and `assumptions` fields of a result, with the weakest premises first.

    >>> verdict([stated("a uniform draw"), unconfirmable("labels change slowly")])
    {'guarantee': 'conditional', 'assumptions': ('labels change slowly', 'a uniform draw')}
    """
    ranked = sorted(dict.fromkeys(premises), key=lambda premise: -GUARANTEES.index(premise.allows))
    return {"guarantee": ranked[0].allows, "assumptions": tuple(premise.text for premise in ranked)}


def premises_of(result: Any) -> list[Premise]:
    """The premises of a finished result, for a step that builds on it."""
    return [Premise(text, result.guarantee) for text in result.assumptions] or [
        Premise("the bound that this one builds on holds", result.guarantee)
    ]
