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
    """The price of labelling other rows than the pool's."""
    complexity: Scalar
    """The price of choosing the model on those labels."""
    confidence: Scalar
    """The price of chance in the rows and labels."""

    @property
    def total(self) -> Scalar:
        return self.risk + self.shift + self.complexity + self.confidence

    def plus(self, **extra: Scalar) -> "Terms":
        """With more added to the named terms."""
        for name in extra:
            check_choice("term", name, TERMS)
        return Terms(*(getattr(self, name) + extra.get(name, 0.0) for name in TERMS))


TERMS = tuple(field.name for field in dataclasses.fields(Terms))
