"""Active learning from one differentiable generalization bound."""

from jalbounds.active.audit import Audit, audit
from jalbounds.active.compare import Comparison, compare
from jalbounds.active.draws import AuditDraw, draw_audit
from jalbounds.active.evaluate import evaluate
from jalbounds.active.report import Report
from jalbounds.active.select import Selection, select
from jalbounds.active.stopping import labels_to_certify
from jalbounds.active.strategies import score_strategies
from jalbounds.bounds.bound import bound, bound_over_radii
from jalbounds.bounds.gibbs import gaussian_kl, gibbs_losses
from jalbounds.bounds.means import audit_bound
from jalbounds.bounds.noise_free import envelope_bound
from jalbounds.bounds.pac_bayes import adaptive_pac_bayes, majority_vote, pac_bayes
from jalbounds.bounds.result import Bound
from jalbounds.ipm.bracket import Bracket
from jalbounds.ipm.kantorovich import kantorovich
from jalbounds.ipm.kernels import GaussianKernel, LinearKernel
from jalbounds.ipm.measures import MMD
from jalbounds.ipm.mmd import mmd
from jalbounds.ipm.total_variation import total_variation
from jalbounds.optimize.joint import joint
from jalbounds.pytrees import pytree, static
from jalbounds.settings.catalogue import SETTINGS, setting
from jalbounds.settings.hypothesis import FeatureBall, Hypothesis, Model, ScoreLimits
from jalbounds.settings.losses import LossLimits
from jalbounds.settings.setting import Setting
from jalbounds.settings.training import fit
from jalbounds.terms.confidence import confidence
from jalbounds.terms.rademacher import rademacher, rademacher_estimate
from jalbounds.terms.risk import empirical_risk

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
