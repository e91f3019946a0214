"""The campaign that a loop's record holds, with the table's features and the record's labels."""

import contextlib
import dataclasses

import msgspec
import numpy as np

from jalbounds.api.learner.model import load
from jalbounds.campaign.answers import Told
from jalbounds.campaign.appraisal import appraise
from jalbounds.campaign.contenders import Contender, Fixed
from jalbounds.campaign.course import Course
from jalbounds.campaign.loop.models import Predictor, given_model
from jalbounds.campaign.loop.study import PICKED, Study
from jalbounds.campaign.pilot import Pilot
from jalbounds.certify.draws import seed_or_fresh
from jalbounds.certify.metrics import Goal
from jalbounds.core.checks import require
from jalbounds.data.features.dates import row_dates
from jalbounds.data.labels.classes import label_key

_MODEL_FILES = _CURRENT, _CERTIFIED = "model", "certified"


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


def begin_campaign(study: Study, delta: float, seed: int | None) -> None:
    """After checks of an earlier loop, it gets only the shares of δ that their rule keeps for new rows."""
    record, checks, groups = study.record, study.checks, dataclasses.replace(study.groups, drawn_by=None)
    after_picks = bool(record.batches) or "adaptive" in study.exported(PICKED)
    seed = seed_or_fresh(seed) + checks
    course = Course.begin(goal_of(study), study.labelled, groups, delta, seed, after_picks=after_picks)
    course.asked = study.still_open(record.asked)
    if checks:
        course.purse = 1 / (24 * (checks + 1))
    record.campaign = course
    study.set_groups(groups)


@dataclasses.dataclass
class StoredCampaign:
    """Open it, work through its `pilot`, and `save` before anything is shown."""

    study: Study
    pilot: Pilot
    given: Predictor | None
    """The user's model, if that is the one to certify."""
    _on_disk: dict[str, Contender]
    """By the kind of its file."""

    @classmethod
    def open(cls, study: Study) -> "StoredCampaign":
        record, course = study.record, study.record.campaign
        assert course
        given, course.goal = given_predictions(study), goal_of(study)
        if given and course.goal.task is None:
            course.goal = msgspec.structs.replace(course.goal, task=given.task)
        record.task, course.classes = course.goal.task, record.classes
        course.unseen = given is not None and given.digest == record.unseen
        # Rows from `query` are open too.
        course.asked = list(dict.fromkeys(course.asked + study.still_open(study.picked)))
        told = Told(
            np.where(study.labelled, study.labels.astype(object), np.array(None)), study.mask(record.skipped)
        )
        pilot = Pilot(
            course, study.features.values, study.encoding, told, study.groups, row_dates(study.columns)
        )
        on_disk = {}
        for kind in _MODEL_FILES:
            # Without the file, the pilot trains the model again.
            with contextlib.suppress(OSError, ValueError):
                on_disk[kind] = Contender.of_learner(load(study.file.beside(kind)), pilot.x)
        if given:
            pilot.outsider = Fixed(_as_contender(given))
            usable = {given.digest: pilot.outsider.contender}
        else:
            usable = {
                one.identity: one for one in on_disk.values() if one.model.encoding.matches(pilot.encoding)
            }
        pilot.contender = usable.get(course.appraisal.model) if course.appraisal else None
        pilot.earlier = usable.get(course.certified.appraisal.model) if course.certified else None
        pilot.advance()
        return cls(study, pilot, given, on_disk)

    def save(self) -> None:
        """A certified model goes to its own file before the record names it there."""
        course, pilot = self.pilot.course, self.pilot
        if course.certified:
            at_hand = [pilot.earlier, *self._on_disk.values()]
            wanted = course.certified.appraisal.model
            self._write(_CERTIFIED, next((one for one in at_hand if one and one.identity == wanted), None))
        self.study.save()
        self._write(_CURRENT, pilot.contender)

    def _write(self, kind: str, contender: Contender | None) -> None:
        stored = self._on_disk.get(kind)
        if contender and contender.model and not (stored and stored.identity == contender.identity):
            contender.model.save(self.study.file.beside(kind))
            self._on_disk[kind] = contender

    def audit_rows(self, size: int, *, fresh: bool) -> list[int]:
        """Audit now, whatever the plan says."""
        pilot, course = self.pilot, self.pilot.course
        require(size > 0, f"cannot draw an audit of {size} rows")
        pilot.end_a_misfit()
        if fresh and pilot.reading and pilot.reading.labels:
            pilot.give_up("a fresh one was asked for")
        if course.trial is None:
            appraise(pilot)
        require(
            pilot.contender is not None, "there is no model to audit yet; label rows from `jalbounds next`"
        )
        if course.trial is None and course.held:
            pilot.begin_audit()
        rows = pilot.open_in_audit or (pilot.reach(size) if course.trial else [])
        require(bool(rows), "no row that was set aside is left for an audit")
        self.save()
        return rows

    def check_model_is_at_hand(self) -> None:
        """No other model may stand in for the one that was audited."""
        require(
            not self.pilot.shown.is_stale,
            f"the model that was audited cannot be had: {self.study.file.beside(_CURRENT)} is lost or "
            "damaged, or the features have changed, and training again gives another model. Put that back; "
            "or run `jalbounds next`, which keeps every label and audits a new model",
        )

    @property
    def model(self) -> Predictor | None:
        """The model that the status speaks of."""
        contender, task = self.pilot.shown.contender, str(self.pilot.course.goal.task)
        if self.given or contender is None:
            return self.given
        predictions = contender.predict(np.arange(len(self.pilot.x)))
        return Predictor(contender.name, task, predictions, contender.identity, contender.model)


def _as_contender(given: Predictor) -> Contender:
    chances = None if given.probabilities is None else given.probabilities.__getitem__
    return Contender(None, given.name, given.digest, given.predictions.__getitem__, chances)
