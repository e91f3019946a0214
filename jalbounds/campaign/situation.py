"""Where a campaign is: which rows may do what, what its audit shows, and what lies ahead."""

import dataclasses
import math

import msgspec
import numpy as np

from jalbounds.campaign import plan
from jalbounds.campaign.answers import Told
from jalbounds.campaign.contenders import Contender, Fixed, Outsider
from jalbounds.campaign.course import Appraisal, Course
from jalbounds.campaign.trials import Reading, read_trial
from jalbounds.certify.metrics import Goal
from jalbounds.tables.encoding import Encoding

# Before any label, one row in ten is taken to be positive.
_USUAL_WEIGHTS = {"error": 1.0, "recall": 0.1, "precision": 0.1, "f1": 0.2, "balanced-error": 0.3}


@dataclasses.dataclass
class Situation:
    """Nothing here changes the `course`."""

    course: Course
    x: np.ndarray
    encoding: Encoding
    told: Told
    outsider: Outsider | None = None
    contender: Contender | None = None
    """The model that `course.appraisal` describes."""

    @property
    def pool(self) -> np.ndarray:
        """The rows that may train."""
        return np.flatnonzero(self._all_but(self.course.held))

    @property
    def training(self) -> np.ndarray:
        return np.flatnonzero(self.told.labelled & self._all_but(self.course.held))

    @property
    def trainable(self) -> np.ndarray:
        return np.flatnonzero(~self.told.answered & self._all_but(self.course.held + self.course.asked))

    @property
    def open(self) -> list[int]:
        return np.compress(~self.told.answered[self.course.asked], self.course.asked).tolist()

    @property
    def open_in_audit(self) -> list[int]:
        audited = set(self.course.audited)
        return [row for row in self.open if row in audited]

    @property
    def reading(self) -> Reading | None:
        return read_trial(self.course, self.told) if self.course.trial else None

    @property
    def is_met(self) -> bool:
        """Whether the running audit's bound is within the goal, which may since have been eased."""
        course, reading = self.course, self.reading
        if not (course.trial and course.appraisal and reading) or self.lacks_a_class():
            return False
        return self.is_comparable and reading.certifies(course.goal.limit(course.appraisal.scale))

    @property
    def is_comparable(self) -> bool:
        """Whether the running audit is of the goal's metric, at whatever level."""
        trial, goal = self.course.trial, self.course.goal
        return trial is not None and msgspec.structs.replace(trial.goal, level=goal.level) == goal

    def lacks_a_class(self, *, so_far: bool = False) -> bool:
        """Whether the goal is a mean over classes, and the appraisal does not have them all.

        A decision goes by the labels `so_far`, without those of rows that no audit has reached.
        """
        course = self.course
        if course.goal.metric != "balanced-error" or course.appraisal is None:
            return False
        known, seen = set(course.appraisal.classes), self.told.labelled
        seen = seen & self._all_but(course.held[len(course.audited) :]) if so_far else seen
        return len(known) < 2 or not known >= set(self.told.keys(self.told.labels[seen], None))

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
        ahead, weight = course.held[len(course.audited) :], appraisal.weight
        if reading:
            weight = plan.running_weight(weight, reading.weight, len(reading.losses))
        # The share of rows that came with a label, as the pool shows it.
        came = self.told.labelled & self._all_but(course.reserve + course.asked)
        free = came.sum() / (len(came) - len(course.reserve)) if course.given else 0.0
        free *= not isinstance(self.outsider, Fixed)
        return plan.Prospect(
            course.goal.limit(appraisal.scale),
            course.goal.task != "regression",
            weight,
            appraisal.asked * (1 - free),
            appraisal.labels,
            len(self.trainable),
            len(ahead) + len(self.open_in_audit),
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
