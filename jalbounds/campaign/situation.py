"""Where a campaign is: which rows may do what, what its audit shows, and what lies ahead."""

import dataclasses
import math

import numpy as np

from jalbounds.campaign import plan
from jalbounds.campaign.answers import Told, keys
from jalbounds.campaign.contenders import Contender, Fixed, Outsider
from jalbounds.campaign.course import Appraisal, Course, Trial
from jalbounds.campaign.skill import Skill, skill_of
from jalbounds.campaign.trials import Reading, has_enough_unlabelled, read_trial
from jalbounds.certify.metrics import Goal
from jalbounds.data.features.encoding import Encoding
from jalbounds.data.groups.partition import Groups

# Before any label, one row in ten is taken to be positive.
_USUAL_WEIGHTS = {"error": 1.0, "recall": 0.1, "precision": 0.1, "f1": 0.2, "balanced-error": 0.3}
_COMPARED_ROWS = 200


@dataclasses.dataclass
class Situation:
    """Nothing here changes the `course`."""

    course: Course
    x: np.ndarray
    encoding: Encoding
    told: Told
    groups: Groups
    dates: np.ndarray | None = None
    outsider: Outsider | None = None
    contender: Contender | None = None
    """The model that `course.appraisal` describes, unless the situation `is_stale`."""
    earlier: Contender | None = None
    """The model that `course.certified` describes, if it is at hand."""
    is_stale: bool = False
    """Whether the model under audit is no longer at hand. The audit waits for it until rows are asked for."""
    _read: tuple[Trial, Told, tuple[int, ...], Reading] | None = dataclasses.field(default=None, init=False)

    @property
    def withheld(self) -> np.ndarray:
        """A mask of the rows that no model may see: the reserve, and all others in its groups."""
        return self.groups.kept_with(self.course.held)

    @property
    def pool(self) -> np.ndarray:
        """The rows that may train."""
        return np.flatnonzero(~self.withheld)

    @property
    def training(self) -> np.ndarray:
        return np.flatnonzero(self.told.labelled & ~self.withheld)

    @property
    def trainable(self) -> np.ndarray:
        return np.flatnonzero(~self.told.answered & ~self.withheld & self._all_but(self.course.asked))

    @property
    def open(self) -> list[int]:
        return np.compress(~self.told.answered[self.course.asked], self.course.asked).tolist()

    @property
    def open_in_audit(self) -> list[int]:
        audited, counted = set(self.course.audited), self.counted
        return [row for row in self.open if row in audited and counted[row]]

    @property
    def counted(self) -> np.ndarray:
        """A mask of the rows that can speak in an audit."""
        counted = self.groups.countable
        return counted if self.trusts_given else counted & self._all_but(self.course.given)

    @property
    def may_know_the_table(self) -> bool:
        """Whether the model, or a part of it, was fitted elsewhere and perhaps to these very rows."""
        return self.outsider is not None and self.outsider.pretrained and not self.course.unseen

    @property
    def trusts_given(self) -> bool:
        trial = self.course.trial
        return trial.trusts_given if trial else not self.may_know_the_table

    @property
    def ahead(self) -> list[int]:
        """The rows of the reserve that an audit has yet to reach, and can use."""
        course, reading = self.course, self.reading
        start = course.released + len(course.audited)
        # Rows that were drawn only from those without a label cannot make up for the others.
        stuck = reading and self.trusts_given and start >= course.uniform and course.given
        if stuck and reading and not reading.tests[0].certifies(self.limit, reading.nats):
            return []
        return course.reserve[start:] if self.counted[course.reserve[start:]].any() else []

    @property
    def limit(self) -> float:
        return self.course.goal.limit(self.appraisal.scale)

    @property
    def reading(self) -> Reading | None:
        """The running audit's, if it is of the model in hand and of the goal's metric, at any level."""
        trial, goal = self.course.trial, self.course.goal
        if trial is None or self.is_stale or not trial.goal.is_like(goal):
            return None
        # A round reads it a dozen times, and these lists only grow while one audit runs.
        sizes = len(trial.predictions), len(self.course.first), len(self.course.asked)
        if not (
            self._read and self._read[0] is trial and self._read[1] is self.told and self._read[2] == sizes
        ):
            self._read = trial, self.told, sizes, read_trial(self.course, self.told, self.counted)
        return self._read[3]

    @property
    def skill(self) -> Skill | None:
        """How the model compares with a constant answer, once its bound is within the goal; else None."""
        reading = self.reading
        if not (reading and self.contender and reading.certifies(self.limit)) or self.lacks_a_class():
            return None
        return skill_of(
            self.course, self.told, self.contender, can_go_on=bool(self.ahead or self.open_in_audit)
        )

    @property
    def is_met(self) -> bool:
        """Whether the running audit certifies the goal, perhaps since eased, and not vacuously."""
        return self.skill is Skill.SHOWN

    @property
    def is_settled(self) -> bool:
        """Whether no further label is needed for the goal."""
        return self.shown.skill in (Skill.SHOWN, Skill.NONE)

    @property
    def certified(self) -> "Situation | None":
        """The situation of the last audit that met a goal, if that has ended and its model is at hand."""
        course = self.course.as_certified()
        if course is None or self.earlier is None:
            return None
        return dataclasses.replace(self, course=course, contender=self.earlier, earlier=None, is_stale=False)

    @property
    def kept_certificate(self) -> tuple[Goal, float] | None:
        """That audit's goal, and its bound in the metric's own terms. None if corrections have undone it."""
        if (then := self.certified) is None or then.course.trial is None:
            return None
        goal, risk = then.course.trial.goal, read_trial(then.course, self.told, then.counted).bound
        return (goal, goal.shown(risk, then.appraisal.scale)) if risk < 1 else None

    @property
    def shown(self) -> "Situation":
        """What a status speaks of: an earlier certificate if it meets the goal, and no audit is for that."""
        trial, earlier = self.course.trial, self.certified
        if earlier is None or (trial and trial.goal == self.course.goal and not self.is_stale) or self.is_met:
            return self
        return earlier if earlier.is_met else self

    def has_its_model(self) -> bool:
        """Whether the contender is the model on record, and repeats what it said in the audit.

        It does not if its features have changed.
        """
        course, contender = self.course, self.contender
        if contender is None or contender.identity != self.appraisal.model:
            return False
        if not (course.trial and course.audited):
            return True
        then = np.array(course.trial.predictions[:_COMPARED_ROWS])
        now = np.array(keys(contender.predict(np.array(course.audited[: len(then)])), course.trial.goal.task))
        same = np.abs(now - then) <= 1e-3 * self.appraisal.scale if then.dtype.kind == "f" else now == then
        # Other arithmetic may tip a row on the boundary.
        return bool(np.count_nonzero(~same) <= len(then) // 100)

    def lacks_a_class(self, *, so_far: bool = False) -> bool:
        """Whether the goal is a mean over classes, and the appraisal does not have just those.

        A decision goes by the labels `so_far`, without those of rows that no audit has reached.
        """
        course = self.course
        if course.goal.metric != "balanced-error" or course.appraisal is None:
            return False
        known, seen = set(course.appraisal.classes), self.told.labelled
        seen = seen & ~self.groups.kept_with(course.held[len(course.audited) :]) if so_far else seen
        stated = known if course.classes is None else set(course.classes)
        return len(known) < 2 or known != stated or not known >= set(keys(self.told.labels[seen]))

    @property
    def appraisal(self) -> Appraisal:
        return self.course.appraisal or unseen(self.course.goal)

    @property
    def risk(self) -> float:
        """The model's, by all that is known."""
        appraisal, goal = self.appraisal, self.course.goal
        if self.lacks_a_class(so_far=True):
            return 1.0
        if reading := self.reading:
            return reading.risk
        if isinstance(self.outsider, Fixed) and (
            own := [one for one in self.course.past if one.model == appraisal.model]
        ):
            return min(
                appraisal.risk * sum(one.losses for one in own) / (sum(one.expected for one in own) or 1), 1.0
            )
        unit = goal.limit(appraisal.scale) if goal.task == "regression" else min(4 * appraisal.weight, 1.0)
        return plan.corrected(appraisal.risk, self.course.past, unit + 1e-9)

    @property
    def prospect(self) -> plan.Prospect:
        course, appraisal, reading = self.course, self.appraisal, self.reading
        ahead, weight, free = np.array(course.held[len(course.audited) :], int), appraisal.weight, 0.0
        if reading:
            weight = plan.running_weight(weight, reading.paid.weight, len(reading.paid.losses))
        usable = float(self.counted[ahead].sum())
        if course.given and self.trusts_given:
            if has_enough_unlabelled(course, self.limit, appraisal.weight):
                usable = min(usable, course.expected_unlabelled(len(course.reserve) - len(ahead)))
            else:
                free = course.given_share
        return plan.Prospect(
            self.limit,
            course.goal.task != "regression",
            weight,
            appraisal.asked * (1 - free),
            appraisal.labels,
            len(self.trainable),
            int(usable) + len(self.open_in_audit),
            0.0 if isinstance(self.outsider, Fixed) else plan.LEARNING,
        )

    def nats(self, purse: float) -> float:
        """What an audit must earn, if it takes its usual stake from this purse."""
        return -math.log(max(plan.STAKE * purse * self.course.delta, 1e-300))

    def _all_but(self, rows: list[int]) -> np.ndarray:
        mask = np.ones(len(self.x), bool)
        mask[rows] = False
        return mask


def unseen(goal: Goal) -> Appraisal:
    """What is hoped of a model before any label."""
    scale = goal.max_loss or (10 * goal.level if goal.task == "regression" else 1.0)
    weight = _USUAL_WEIGHTS[goal.metric]
    asked = weight if goal.metric == "precision" else 1.0
    return Appraisal("", "", 0, [], scale, plan.HOPE * goal.limit(scale), weight, asked, [])
