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
        trusted = not isinstance(self.outsider, Fixed)
        return read_trial(self.course, self.told, trust_given=trusted) if self.course.trial else None

    @property
    def is_met(self) -> bool:
        """Whether the running audit's bound is within the goal, which may since have been eased."""
        course, reading = self.course, self.reading
        if not (course.trial and course.appraisal and reading) or self.lacks_a_class:
            return False
        comparable = msgspec.structs.replace(course.trial.goal, level=course.goal.level) == course.goal
        return comparable and reading.certifies(course.goal.limit(course.appraisal.scale))

    @property
    def lacks_a_class(self) -> bool:
        """Whether the goal is a mean over classes, and the appraisal does not have them all."""
        if self.course.goal.metric != "balanced-error" or self.course.appraisal is None:
            return False
        known = set(self.course.appraisal.classes)
        return len(known) < 2 or not known >= set(self.told.keys(self.told.labels[self.told.labelled], None))

    @property
    def appraisal(self) -> Appraisal:
        return self.course.appraisal or unseen(self.course.goal)

    @property
    def risk(self) -> float:
        """The model's, by all that is known."""
        appraisal, goal = self.appraisal, self.course.goal
        if self.lacks_a_class:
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
        free = np.isin(ahead, course.given).mean() if ahead and not isinstance(self.outsider, Fixed) else 0.0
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
