"""Active learning from one differentiable generalization bound."""

from jalbounds.ipm.kantorovich import kantorovich
from jalbounds.ipm.mmd import mmd
from jalbounds.ipm.total_variation import total_variation
from jalbounds.settings.catalogue import SETTINGS, setting
from jalbounds.terms.confidence import confidence
from jalbounds.terms.rademacher import rademacher, rademacher_estimate
from jalbounds.terms.risk import empirical_risk

__all__ = [
    "SETTINGS",
    "confidence",
    "empirical_risk",
    "kantorovich",
    "mmd",
    "rademacher",
    "rademacher_estimate",
    "setting",
    "total_variation",
]
