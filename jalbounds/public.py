"""Where each name of `jalbounds.__all__` comes from."""

# ruff: noqa: F401
from jalbounds.api.audit import audit, draw_audit, find_groups
from jalbounds.api.bound import bound, bound_over_radii
from jalbounds.api.certified import CertifiedRun, train_certified
from jalbounds.api.envelope import envelope_bound
from jalbounds.api.evaluate import evaluate
from jalbounds.api.joint import joint
from jalbounds.api.learn import learn
from jalbounds.api.local import local_bound
from jalbounds.api.pac_bayes import adaptive_pac_bayes, majority_vote, pac_bayes
from jalbounds.api.select import Selection, select
from jalbounds.api.weighted import weighted_pac_bayes
from jalbounds.bounds.audit import audit_bound
from jalbounds.campaign.campaign import Campaign
from jalbounds.campaign.status import Status
from jalbounds.certify.audit import Audit
from jalbounds.certify.certificate import Bound
from jalbounds.certify.draws import AuditDraw
from jalbounds.certify.report import Report
from jalbounds.certify.stopping import labels_to_certify
from jalbounds.experiments.compare import Comparison, compare
from jalbounds.experiments.strategies import score_strategies
from jalbounds.ipm.divergences import total_variation
from jalbounds.ipm.kernels import GaussianKernel, LinearKernel, mmd
from jalbounds.ipm.measures import MMD
from jalbounds.learner.learned import LearnedModel, load
from jalbounds.models.catalogue import SETTINGS, setting
from jalbounds.models.gibbs import gaussian_kl, gibbs_losses
from jalbounds.models.hypothesis import FeatureBall, Hypothesis, Model, ScoreLimits
from jalbounds.models.losses import LossLimits
from jalbounds.models.noisy import GaussianPrior
from jalbounds.models.setting import Setting
from jalbounds.models.training import fit
from jalbounds.optimize.descent import State, init, step
from jalbounds.pytrees import pytree, static
from jalbounds.queries.chances import Chances
from jalbounds.queries.kinds import Query, Slots, Softmax
from jalbounds.queries.rule import RowChances
from jalbounds.terms.concentration import confidence
from jalbounds.terms.rademacher import rademacher, rademacher_estimate
from jalbounds.terms.risk import empirical_risk
from jalbounds.terms.terms import Terms
from jalbounds.transport.bracket import Bracket
from jalbounds.transport.kantorovich import kantorovich
