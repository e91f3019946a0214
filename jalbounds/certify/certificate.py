"""The one certificate. `Bound`, `Report` and `Audit` are views of it for users."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jalbounds.certify.premises import Premise, weakest_first
from jalbounds.certify.sentences import at_most, confidence_level
from jalbounds.certify.views import bullets, folded, html_table, notebook_view
from jalbounds.core.checks import is_traced
from jalbounds.core.numerics import as_float
from jalbounds.core.pytrees import Scalar, T, pytree, static
from jalbounds.core.terms.terms import TERMS, Terms


class Subject(NamedTuple):
    """What is bounded."""

    metric: str = "mean loss"
    model: str = "the model"
    scope: str = "the pool"


POPULATION = "the population that the pool was drawn from"
SINGLE_ROWS = "new rows like those of the table's that share their group with no other"
"""The scope of a bound whose rows were set aside before the groups were known."""
NOT_IN_SOURCE = ", without the rows that the source holds too"
"""Ends the scope of a bound whose audit passed over such rows."""


def population(grouped_by: str) -> str:
    """The scope of a bound on the population behind a pool."""
    group = f"a new group ({grouped_by}) from " * bool(grouped_by)
    return f"{group}{POPULATION} (later rows may differ)"


def new_rows(like: str, grouped_by: str) -> str:
    """The scope of a bound on rows that are still to come."""
    if grouped_by:
        return f"new rows like {like}, each from a new group ({grouped_by}; later rows may differ)"
    return f"new rows like {like} (later rows may differ)"


@dataclasses.dataclass(frozen=True)
class Certificate:
    """If the `premises` hold, the `subject` exceeds `terms.total` with at most the probability `spent`."""

    terms: Terms
    premises: tuple[Premise, ...]
    spent: dict[str, Scalar]
    trivial: Scalar
    subject: Subject = dataclasses.field(default_factory=Subject)

    def assuming(self, *more: Premise) -> "Certificate":
        return dataclasses.replace(self, premises=(*self.premises, *more))

    def in_words(self, *, brief: bool = False) -> dict[str, Any]:
        """The fields that every view has, with the weakest premises first."""
        ranked = weakest_first(self.premises)
        metric, model, scope = self.subject
        measured = f"{model}'s {metric}" if brief else f"the {metric}" + f" of {model}" * bool(model)
        subject, assumptions = f"{measured} on {scope}", tuple(map(str, ranked))
        return {"subject": subject, "guarantee": ranked[0].allows, "assumptions": assumptions}

    def as_bound(self) -> "Bound":
        fields = self.in_words(brief=True)
        fields |= {name: as_float(getattr(self.terms, name)) for name in TERMS}
        return Bound(trivial=self.trivial, spent=self.spent, premises=self.premises, **fields)


@pytree
class Bound(Terms):
    """The four `Terms`, and what is guaranteed of their total.

    >>> b = Bound(risk=0.25, shift=0.5, complexity=0.25, confidence=0.125, trivial=1.0)
    >>> float(b.total), bool(b.vacuous), b.guarantee
    (1.125, True, 'indicative')
    """

    trivial: Scalar = math.inf
    """What is known with no label: the loss's range, or chance for an error rate."""
    spent: dict[str, Scalar] = dataclasses.field(default_factory=dict)
    """The probability of failure given to each random step. The parts add up to `delta`."""
    guarantee: str = static(default="indicative")
    """`certified`, `conditional` or `indicative`."""
    assumptions: tuple[str, ...] = static(default=())
    subject: str = static(default="the model's mean loss on the pool")
    premises: tuple[Premise, ...] = static(default=(), repr=False, compare=False)

    @property
    def total(self) -> jax.Array:
        return jnp.asarray(super().total)

    @property
    def vacuous(self) -> jax.Array:
        """Whether the bound says no more than the trivial one. A NaN bound says nothing."""
        return ~(self.total < self.trivial)

    def _repr_html_(self) -> str | None:
        """None, so that a notebook shows the plain text, for several bounds in one or for traced ones."""
        if is_traced(self) or self.total.ndim:
            return None
        terms = [(name, at_most(float(getattr(self, name)))) for name in TERMS]
        word = self.guarantee + ", vacuous" * bool(self.vacuous)
        chance = (
            f", with probability {confidence_level(float(sum(self.spent.values())))}"
            if self.spent and self.guarantee != "indicative"
            else ""
        )
        return notebook_view(
            f"A bound of {at_most(float(self.total))} on {self.subject} ({word}{chance})",
            html_table(("term", "value"), terms),
            folded("It assumes", bullets(self.assumptions)) if self.assumptions else None,
        )


def restated(view: T, certificate: Certificate) -> T:
    """A `Report` or an `Audit` of the same numbers, for a certificate whose premises or subject differ."""
    return dataclasses.replace(view, certificate=certificate, **certificate.in_words())  # type: ignore[type-var]
