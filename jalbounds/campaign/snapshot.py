"""A campaign at one moment, and what follows from it: which rows may do what, and what the audit shows."""

import dataclasses
import functools
from typing import Any

import numpy as np

from jalbounds.campaign import costs
from jalbounds.campaign.answers import Answers
from jalbounds.campaign.evidence import AuditEvidence, read_audit
from jalbounds.campaign.models import Predictor, Trainer
from jalbounds.campaign.population import Population, row_mask
from jalbounds.campaign.skill import Skill, skill_of
from jalbounds.campaign.state import CampaignState, ModelEstimate
from jalbounds.certify.metrics import Goal
from jalbounds.data.digests import digest

_COMPARED_ROWS, _SURPRISE = 200, 0.01


@dataclasses.dataclass(frozen=True, eq=False)
class Snapshot:
    """A state with the data and the models that it speaks of. A step returns another snapshot."""

    state: CampaignState
    population: Population
    answers: Answers
    trainer: Trainer = dataclasses.field(default_factory=Trainer)
    model: Predictor | None = None
    """The one that `state.estimate` describes, unless the snapshot `is_stale`."""
    certified_model: Predictor | None = None
    """The one that `state.certified` describes, if it is at hand."""
    is_stale: bool = False
    """Whether the model under audit is no longer at hand. The audit waits for it until rows are asked for."""

    def replace(self, **changes: Any) -> "Snapshot":
        return dataclasses.replace(self, **changes)

    def with_state(self, **changes: Any) -> "Snapshot":
        return self.replace(state=dataclasses.replace(self.state, **changes))

    def with_audit(self, **changes: Any) -> "Snapshot":
        assert self.state.audit
        return self.with_state(audit=dataclasses.replace(self.state.audit, **changes))

    # Which rows may do what.

    @functools.cached_property
    def pool(self) -> np.ndarray:
        """The rows whose features a model may see."""
        return np.flatnonzero(~self.population.groups.kept_with(self.state.held))

    @functools.cached_property
    def withheld(self) -> np.ndarray:
        return self.state.withheld(self.population.groups)

    @functools.cached_property
    def training(self) -> np.ndarray:
        return np.flatnonzero(self.answers.labelled & ~self.withheld)

    @property
    def training_labels(self) -> np.ndarray:
        """One for each row of the `pool`, with None where there is none that may train."""
        return np.where(self.withheld, np.array(None), self.answers.labels)[self.pool]

    @property
    def basis(self) -> str:
        own, source = self.state.basis(self.training, self.answers.labels), self.population.source
        return digest(own, source.summary.identity) if source else own

    @functools.cached_property
    def pickable(self) -> np.ndarray:
        """The rows that may still be asked for, to train on."""
        asked = row_mask(self.state.asked, len(self.population))
        return np.flatnonzero(~self.answers.answered & ~self.withheld & ~asked & self.population.present)

    @property
    def trainable(self) -> int:
        """How many more labels can be asked for, to train on."""
        return len(self.pickable) + self.population.room

    @functools.cached_property
    def open(self) -> list[int]:
        """The rows that were asked for and have no answer."""
        return np.compress(~self.answers.answered[self.state.asked], self.state.asked).tolist()

    @property
    def open_for_training(self) -> list[int]:
        return [row for row in self.open if not self.withheld[row]]

    @functools.cached_property
    def open_in_audit(self) -> list[int]:
        audited = set(self.state.audited)
        return [row for row in self.open if row in audited and self.counted[row]]

    @functools.cached_property
    def counted(self) -> np.ndarray:
        """A mask of the rows that can count in an audit."""
        sample, count = self.state.sample, len(self.population)
        unseen = self.population.groups.countable & ~self.population.in_source
        # A row that was deleted after it was asked for may have been chosen for its label.
        unseen &= self.population.present | self.answers.labelled | row_mask(self.state.asked, count)
        counted = np.ones(count, bool) if sample.is_late else unseen
        return counted if self.counts_given else counted & ~row_mask(sample.given, count)

    @property
    def may_know_the_table(self) -> bool:
        """Whether the model, or a part of it, was fitted elsewhere and perhaps to these very rows."""
        return self.trainer.pretrained and not self.state.unseen

    @property
    def counts_given(self) -> bool:
        return self.state.audit.counts_given if self.state.audit else not self.may_know_the_table

    @functools.cached_property
    def ahead(self) -> list[int]:
        """The rows of the sample that an audit has yet to reach, and can use."""
        sample, start, evidence = self.state.sample, len(self.state.audited), self.evidence
        # Rows that were drawn only from those without a label cannot make up for the others.
        past_uniform = self.counts_given and start >= sample.uniform and sample.given
        if past_uniform and evidence and not evidence.tests[0].certifies(self.limit, evidence.nats):
            return []
        return sample.rows[start:] if self.counted[sample.rows[start:]].any() else []

    # What the audit shows.

    @property
    def estimate(self) -> ModelEstimate:
        return self.state.estimate or costs.assumed_estimate(self.state.goal)

    @property
    def limit(self) -> float:
        """The goal, as a risk."""
        return self.state.goal.limit(self.estimate.scale)

    @functools.cached_property
    def evidence(self) -> AuditEvidence | None:
        """The running audit's, if it is of the model in hand and of the goal's metric, at any level."""
        audit = self.state.audit
        if not (audit and audit.has_model and audit.goal.is_like(self.state.goal)) or self.is_stale:
            return None
        return read_audit(self.state, self.answers, self.counted)

    @property
    def has_audit_labels(self) -> bool:
        """Whether a row that the running audit had to ask for has a label."""
        return bool((self.answers.labelled & self.withheld)[self.state.audited].any())

    @property
    def has_trained_since_draw(self) -> bool:
        """Whether the model under audit came after labels that its late sample did not know of."""
        audit = self.state.audit
        return bool(audit and audit.sample.is_late and audit.estimate.labels > audit.sample.trained)

    @property
    def has_other_groups(self) -> bool:
        """Than those that a late sample was drawn by."""
        return self.state.sample.grouped_by not in ("", self.population.groups.basis)

    @property
    def uncovered(self) -> int:
        """How many of the table's rows have joined it since the running audit's sample was drawn."""
        covers = self.state.sample.covers
        return int(self.population.present[covers[1] :].sum()) if covers and self.state.audit else 0

    @functools.cached_property
    def was_spared(self) -> bool:
        """Whether far fewer of the audit's rows were deleted than of others, so that it misleads."""
        if not (self.answers.deleted and (rows := self.state.audited)):
            return False
        from scipy.special import bdtr

        is_gone, part = ~self.population.present, slice(*self.state.sample.covers or (0, None))
        others = (~row_mask(rows + self.state.asked, len(is_gone)) & ~self.answers.labelled)[part]
        share = is_gone[part][others].sum() / max(others.sum(), 1)
        return bool(bdtr(is_gone[rows].sum(), len(rows), share) < _SURPRISE)

    @property
    def table_change(self) -> str | None:
        """Why the running audit cannot go on with the table as it is now, if it cannot."""
        covers = self.state.sample.covers
        if covers and self.state.audit and covers[1] < len(self.population):
            return "rows had joined the table"
        return "rows had been deleted, but hardly any of its own" if self.was_spared else None

    @property
    def is_outdated(self) -> bool:
        """Whether it takes a fresh sample to certify the campaign's model."""
        return self.has_trained_since_draw or self.has_other_groups

    @functools.cached_property
    def skill(self) -> Skill | None:
        """How the model compares with a constant answer, once its bound is within the goal; else None."""
        audit, evidence = self.state.audit, self.evidence
        if not (audit and evidence and self.model and evidence.certifies(self.limit)) or self.lacks_a_class():
            return None
        if self.uncovered or self.was_spared:
            return None
        if self.trainer.places_points:
            # A simulator that is constant to within the tolerance is a result too.
            return Skill.SHOWN
        can_go_on = bool(self.ahead or self.open_in_audit)
        return skill_of(audit, self.answers, self.model, self.limit, can_go_on=can_go_on)

    @property
    def is_met(self) -> bool:
        """Whether the running audit certifies the goal, perhaps since eased, and not vacuously."""
        return self.skill is Skill.SHOWN

    @property
    def is_settled(self) -> bool:
        """Whether no further label is needed for the goal."""
        return self.shown.skill in (Skill.SHOWN, Skill.NONE)

    @functools.cached_property
    def certified(self) -> "Snapshot | None":
        """As if the last audit that met a goal were still running, if its model is at hand."""
        audit = self.state.certified
        if audit is None or self.certified_model is None:
            return None
        state = dataclasses.replace(
            self.state, audit=audit, estimate=audit.estimate, certified=None, budget=0
        )
        return self.replace(state=state, model=self.certified_model, certified_model=None, is_stale=False)

    @property
    def kept_certificate(self) -> tuple[Goal, float] | None:
        """That audit's goal, and its bound in the metric's own terms. None if corrections have undone it."""
        if (then := self.certified) is None or (audit := then.state.audit) is None:
            return None
        risk = read_audit(then.state, self.answers, then.counted).bound
        return (audit.goal, audit.goal.shown(risk, audit.estimate.scale)) if risk < 1 else None

    @property
    def shown(self) -> "Snapshot":
        """What a status speaks of: an earlier certificate if it meets the goal, and no audit is for that."""
        audit, earlier = self.state.audit, self.certified
        if earlier is None or (audit and audit.goal == self.state.goal and not self.is_stale) or self.is_met:
            return self
        return earlier if earlier.is_met else self

    def has_its_model(self) -> bool:
        """Whether `model` is the one on record, and repeats what it said in the audit.

        It does not if its features have changed.
        """
        audit, model = self.state.audit, self.model
        if model is None or model.identity != self.estimate.model:
            return False
        if not (audit and audit.reached and audit.estimate.model == model.identity):
            return True
        then = np.array(audit.predictions[:_COMPARED_ROWS])
        now = audit.goal.keys(model.predict(np.array(audit.rows[: len(then)])))
        rounding = 1e-3 * (audit.goal.tolerance or audit.estimate.scale)
        differs = audit.goal.metric.task.loss(now.astype(then.dtype.kind), then) > rounding
        # Other arithmetic may tip a row on the boundary.
        return bool(np.count_nonzero(differs) <= len(then) // 100)

    def lacks_a_class(self, *, so_far: bool = False) -> bool:
        """Whether the goal is a mean over classes, and the estimate does not have just those.

        A decision goes by the labels `so_far`, without those of rows that no audit has reached.
        """
        state, seen = self.state, self.answers.labelled
        if not state.goal.metric.is_by_class or state.estimate is None:
            return False
        if so_far:
            seen = seen & ~self.population.groups.kept_with(state.held[len(state.audited) :])
        known = set(state.estimate.classes)
        stated = known if state.classes is None else set(state.classes)
        return (
            len(known) < 2 or known != stated or not known >= set(state.goal.keys(self.answers.labels[seen]))
        )

    # What the goal will cost.

    @functools.cached_property
    def risk(self) -> float:
        """The model's, by all that is known."""
        estimate, state = self.estimate, self.state
        if self.lacks_a_class(so_far=True):
            return 1.0
        if self.evidence and state.audit:
            if not (state.audit.reuse and self.limit):
                return self.evidence.risk
            # By hand, the risk that the bets expect was a guess from the first goal, which may be far easier.
            excess = max(state.audit.expected - costs.ASSUMED_RISK * self.limit, 0.0)
            trust, weight = state.audit.trust, self.evidence.costly.weight
            return self.evidence.risk - excess * trust / (trust + weight)
        if not self.trainer.learns and (own := [one for one in state.past if one.model == estimate.model]):
            found, foretold = sum(one.losses for one in own), sum(one.expected for one in own)
            return min(estimate.risk * found / (foretold or 1), 1.0)
        return min(estimate.risk * costs.correction(state.past, costs.usual_loss(state.goal, estimate)), 1.0)

    @property
    def fewest(self) -> int:
        """The labels that train before the first audit. A cut-off would hide a poor model from the goal."""
        moves = self.state.goal.metric.cut_off in ("lower", "higher") and not self.trainer.is_users
        return self.trainer.fewest * (costs.MORE_FOR_A_CUT_OFF if moves else 1)

    @functools.cached_property
    def cost_model(self) -> costs.CostModel:
        state, estimate, evidence = self.state, self.estimate, self.evidence
        sample, start, weight, free = state.sample, len(state.audited), estimate.weight, 0.0
        if evidence:
            weight = costs.running_weight(weight, evidence.costly.weight, len(evidence.costly.losses))
        usable = float(self.counted[sample.rows[start:]].sum())
        if sample.given and self.counts_given:
            if self.tests_unlabelled:
                usable = min(usable, sample.expected_unlabelled(start))
            else:
                free = sample.given_share
        return costs.CostModel(
            limit=self.limit,
            rates=state.goal.metric.is_binary,
            weight=weight,
            needed=estimate.needed * (1 - free),
            trained=estimate.labels,
            trainable=self.trainable,
            held=int(usable) + len(self.open_in_audit),
            learning=self.trainer.learning * self.trainer.learns,
        )

    @property
    def tests_unlabelled(self) -> bool:
        """Whether the running audit, or else the next, has a test on the rows that came without a label."""
        state = self.state
        if state.audit:
            return state.audit.tests_unlabelled
        return costs.has_enough_unlabelled(state.reserve, state.goal, self.estimate, state.delta)
