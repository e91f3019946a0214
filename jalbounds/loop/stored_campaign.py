"""The campaign that a loop's record holds, with the table's features and the record's labels."""

import contextlib
import dataclasses

import msgspec
import numpy as np

from jalbounds.campaign.answers import Told
from jalbounds.campaign.contenders import Contender, Fixed
from jalbounds.campaign.course import Course
from jalbounds.campaign.pilot import Pilot
from jalbounds.certify.metrics import Goal
from jalbounds.checks import require
from jalbounds.inputs.classes import label_key
from jalbounds.learner.learned import load
from jalbounds.loop.models import Predictor, given_model
from jalbounds.loop.study import PICKED, Study


def goal_of(study: Study) -> Goal:
    record = study.record
    if record.goal is None:
        raise ValueError("say how good the model must be, such as --goal 0.1 for an error rate of 10%")
    positive = record.positive and label_key(record.positive)
    return Goal.of(record.measure or "error", record.goal, positive, study.task, record.max_loss)


def given_predictions(study: Study) -> Predictor | None:
    if not (source := study.record.predictions):
        return None
    return given_model(study, source if study.table.positions(source) else str(study.find_file(source)))


def begin_campaign(study: Study, delta: float, seed: int) -> None:
    """After checks of an earlier loop, it gets only the shares of δ that their rule keeps for new rows."""
    record, checks = study.record, study.checks
    course = Course.begin(goal_of(study), study.labelled, delta, seed + checks)
    course.after_picks = bool(record.batches) or "adaptive" in study.exported(PICKED)
    course.asked = study.still_open(record.asked)
    if checks:
        course.purse = 1 / (24 * (checks + 1))
    record.campaign = course
    study.refresh()
    with contextlib.suppress(AttributeError):
        del study.features


@dataclasses.dataclass
class StoredCampaign:
    """Open it, work through its `pilot`, and `save` before anything is shown."""

    study: Study
    pilot: Pilot
    given: Predictor | None
    """The user's model, if that is the one to certify."""
    _on_disk: str | None

    @classmethod
    def open(cls, study: Study) -> "StoredCampaign":
        record, course = study.record, study.record.campaign
        assert course
        given, course.goal = given_predictions(study), goal_of(study)
        if given and course.goal.task is None:
            course.goal = msgspec.structs.replace(course.goal, task=given.task)
        record.task = course.goal.task
        # Rows from `query` are open too.
        course.asked = list(dict.fromkeys(course.asked + study.still_open(study.picked)))
        labels = np.where(study.labelled, study.labels.astype(object), np.array(None))
        told = Told(labels, study.mask(record.skipped), lambda label: label_key(str(label)))
        pilot = Pilot(course, study.features.values, study.encoding, told)
        if given:
            pilot.outsider = Fixed(contender := _as_contender(given))
            pilot.contender = contender
        else:
            # Without the file, the pilot trains the model again.
            with contextlib.suppress(OSError, ValueError):
                if (model := load(study.file.beside("model"))).encoding.matches(pilot.encoding):
                    pilot.contender = Contender.of_learner(model, pilot.x)
        on_disk = pilot.contender.identity if pilot.contender else None
        if course.appraisal is None:
            pilot.contender = None
        pilot.advance()
        return cls(study, pilot, given, on_disk)

    def save(self) -> None:
        contender = self.pilot.contender
        self.study.save()
        if contender and not self.given and contender.identity != self._on_disk:
            contender.model.save(self.study.file.beside("model"))
            self._on_disk = contender.identity

    def audit_rows(self, size: int, *, fresh: bool) -> list[int]:
        """Audit now, whatever the plan says."""
        pilot, course = self.pilot, self.pilot.course
        require(size > 0, f"cannot draw an audit of {size} rows")
        if fresh and pilot.reading and len(pilot.reading.losses):
            pilot.give_up()
            pilot.advance()
        require(
            pilot.contender is not None, "there is no model to audit yet; label rows from `jalbounds next`"
        )
        if course.trial is None and course.held:
            pilot.begin_audit()
        rows = pilot.open_in_audit or (pilot.reach(size) if course.trial else [])
        require(bool(rows), "no row that was set aside is left for an audit")
        self.save()
        return rows

    @property
    def model(self) -> Predictor | None:
        """The model that the status speaks of."""
        contender, task = self.pilot.contender, str(self.pilot.course.goal.task)
        if self.given or contender is None:
            return self.given
        predictions = contender.predict(np.arange(len(self.pilot.x)))
        return Predictor(contender.name, task, predictions, contender.identity, contender.model)


def _as_contender(given: Predictor) -> Contender:
    chances = None if given.probabilities is None else given.probabilities.__getitem__
    return Contender(None, given.name, given.digest, given.predictions.__getitem__, chances)
