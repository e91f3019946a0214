"""Active learning from one differentiable generalization bound."""

from jalbounds.api.audit import Audit, audit
from jalbounds.api.bound import bound, bound_over_radii
from jalbounds.api.evaluate import evaluate
from jalbounds.api.joint import joint
from jalbounds.api.select import Selection, select
from jalbounds.bounds.audit import audit_bound
from jalbounds.bounds.envelope import envelope_bound
from jalbounds.bounds.pac_bayes import adaptive_pac_bayes, majority_vote, pac_bayes
from jalbounds.certify.certificate import Bound
from jalbounds.certify.draws import AuditDraw, draw_audit
from jalbounds.certify.report import Report
from jalbounds.certify.stopping import labels_to_certify
from jalbounds.experiments.compare import Comparison, compare
from jalbounds.experiments.strategies import score_strategies
from jalbounds.ipm.kernels import GaussianKernel, LinearKernel
from jalbounds.ipm.measures import MMD
from jalbounds.ipm.mmd import mmd
from jalbounds.ipm.total_variation import total_variation
from jalbounds.models.catalogue import SETTINGS, setting
from jalbounds.models.gibbs import gaussian_kl, gibbs_losses
from jalbounds.models.hypothesis import FeatureBall, Hypothesis, ScoreLimits
from jalbounds.models.losses import LossLimits
from jalbounds.models.setting import Setting
from jalbounds.models.training import fit
from jalbounds.pytrees import pytree, static
from jalbounds.terms.concentration import confidence
from jalbounds.terms.rademacher import rademacher, rademacher_estimate
from jalbounds.terms.risk import empirical_risk
from jalbounds.transport.bracket import Bracket
from jalbounds.transport.kantorovich import kantorovich

__all__ = [
    "MMD",
    "SETTINGS",
    "Audit",
    "AuditDraw",
    "Bound",
    "Bracket",
    "Comparison",
    "FeatureBall",
    "GaussianKernel",
    "Hypothesis",
    "LinearKernel",
    "LossLimits",
    "Model",
    "Report",
    "ScoreLimits",
    "Selection",
    "Setting",
    "adaptive_pac_bayes",
    "audit",
    "audit_bound",
    "bound",
    "bound_over_radii",
    "compare",
    "confidence",
    "draw_audit",
    "empirical_risk",
    "envelope_bound",
    "evaluate",
    "fit",
    "gaussian_kl",
    "gibbs_losses",
    "joint",
    "kantorovich",
    "labels_to_certify",
    "majority_vote",
    "mmd",
    "pac_bayes",
    "pytree",
    "rademacher",
    "rademacher_estimate",
    "score_strategies",
    "select",
    "setting",
    "static",
    "total_variation",
]
