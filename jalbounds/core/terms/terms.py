"""What every bound returns."""

import dataclasses

from jalbounds.core.checks import check_choice
from jalbounds.core.pytrees import Scalar, pytree


@pytree
class Terms:
    """An upper bound on a risk: total = risk + shift + complexity + confidence.

    >>> Terms(risk=0.25, shift=0.5, complexity=0.25, confidence=0.125).total
    1.125
    """

    risk: Scalar
    """The loss seen on the labelled rows."""
    shift: Scalar
    """How far the pool's risk can exceed the risk on the labelled rows' distribution."""
    complexity: Scalar
    """The allowance for having chosen the model on those labels."""
    confidence: Scalar
    """The allowance for randomness in the rows and labels."""

    @property
    def total(self) -> Scalar:
        return self.risk + self.shift + self.complexity + self.confidence

    def plus(self, **extra: Scalar) -> "Terms":
        """A copy, with these amounts added to the named terms."""
        for name in extra:
            check_choice("term", name, TERMS)
        return Terms(*(getattr(self, name) + extra.get(name, 0.0) for name in TERMS))


TERMS = tuple(field.name for field in dataclasses.fields(Terms))
