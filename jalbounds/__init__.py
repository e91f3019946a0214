"""Active learning from one differentiable generalization bound."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jalbounds.public import *  # noqa: F403

# ruff: noqa: F405
# Grouped as in docs/reference.md.
__all__ = [  # noqa: RUF022
    "Campaign", "Status", "Box",
    "learn", "LearnedModel", "load", "replay", "LearningCurve",
    "select", "Selection", "compare", "Comparison", "evaluate", "Report", "score_strategies",
    "find_groups", "draw_audit", "AuditDraw", "audit", "Audit", "audit_bound", "labels_to_certify",
    "train_certified", "CertifiedRun", "weighted_pac_bayes", "GaussianPrior", "RowChances",
    "setting", "Setting", "SETTINGS", "fit", "bound", "Bound", "bound_over_radii", "envelope_bound",
    "pac_bayes", "adaptive_pac_bayes", "majority_vote", "gibbs_losses", "gaussian_kl",
    "Terms", "empirical_risk", "rademacher", "rademacher_estimate", "confidence",
    "kantorovich", "Bracket", "total_variation", "mmd", "MMD",
    "init", "step", "State", "Query", "Chances", "Slots", "Softmax", "Positions", "local_bound",
    "source_bound", "joint",
    "JointObjective", "RademacherObjective", "PacBayesObjective", "Transport", "NearestSite",
    "TransportObjective", "LossTransport",
    "UniformWeights", "LearnedWeights", "PoolSampling",
    "Model", "Hypothesis", "ScoreLimits", "LossLimits", "FeatureBall", "LinearKernel", "GaussianKernel",
    "pytree", "static",
]  # fmt: skip


def __getattr__(name: str) -> object:
    """The first use of a name loads JAX, so that `jalbounds --help` does not."""
    if name not in __all__:
        raise AttributeError(f"module 'jalbounds' has no attribute {name!r}")
    globals()[name] = found = getattr(importlib.import_module("jalbounds.public"), name)
    return found


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
