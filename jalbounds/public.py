"""Where each name of `jalbounds.__all__` comes from."""

# ruff: noqa: F401
from jalbounds.api.audit import audit, draw_audit, find_groups
from jalbounds.api.bound import bound, bound_over_radii
from jalbounds.api.certified import CertifiedRun, train_certified
from jalbounds.api.envelope import envelope_bound
from jalbounds.api.evaluate import evaluate
from jalbounds.api.joint import joint
from jalbounds.api.learn import learn
from jalbounds.api.learner.model import LearnedModel
from jalbounds.api.learner.storage import load
from jalbounds.api.local import local_bound
from jalbounds.api.pac_bayes import adaptive_pac_bayes, majority_vote, pac_bayes
from jalbounds.api.replay import replay
from jalbounds.api.select import Selection, select
from jalbounds.api.source import source_bound
from jalbounds.api.weighted import weighted_pac_bayes
from jalbounds.campaign.campaign import Campaign
from jalbounds.campaign.report.status import Status
from jalbounds.certify.audit import Audit
from jalbounds.certify.certificate import Bound
from jalbounds.certify.draws import AuditDraw
from jalbounds.certify.report import Report
from jalbounds.certify.stopping import labels_to_certify
from jalbounds.core.bounds.audit import audit_bound
from jalbounds.core.bounds.objectives import (
    JointObjective,
    PacBayesObjective,
    RademacherObjective,
    TransportObjective,
)
from jalbounds.core.box import Box
from jalbounds.core.ipm.divergences import total_variation
from jalbounds.core.ipm.kernels import GaussianKernel, LinearKernel, mmd
from jalbounds.core.ipm.measures import MMD
from jalbounds.core.models.catalogue import SETTINGS, setting
from jalbounds.core.models.gibbs import gaussian_kl, gibbs_losses
from jalbounds.core.models.hypothesis import FeatureBall, Hypothesis, Model, ScoreLimits
from jalbounds.core.models.losses import LossLimits
from jalbounds.core.models.noisy import GaussianPrior
from jalbounds.core.models.setting import Setting
from jalbounds.core.models.training import fit
from jalbounds.core.optimize.descent import State, init, step
from jalbounds.core.optimize.sampling import PoolSampling
from jalbounds.core.pytrees import pytree, static
from jalbounds.core.queries.chances import Chances
from jalbounds.core.queries.kinds import Query, Slots, Softmax
from jalbounds.core.queries.positions import Positions
from jalbounds.core.queries.rule import RowChances
from jalbounds.core.queries.sites import LearnedWeights, UniformWeights
from jalbounds.core.shifts.model_loss import LossTransport
from jalbounds.core.shifts.transport import NearestSite, Transport
from jalbounds.core.terms.concentration import confidence
from jalbounds.core.terms.rademacher import rademacher, rademacher_estimate
from jalbounds.core.terms.risk import empirical_risk
from jalbounds.core.terms.terms import Terms
from jalbounds.core.transport.bracket import Bracket
from jalbounds.core.transport.kantorovich import kantorovich
from jalbounds.integrations.experiments.compare import Comparison, compare
from jalbounds.integrations.experiments.strategies import score_strategies
from jalbounds.learning.replay import LearningCurve
