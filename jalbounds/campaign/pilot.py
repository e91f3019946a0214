"""Steer a `Course`: train, begin an audit, give one up, and say which rows to label."""

import math
from typing import Any

import numpy as np

from jalbounds.api.learner.fitting import pick_rows
from jalbounds.api.select import select
from jalbounds.campaign import appraisal as appraising
from jalbounds.campaign import plan
from jalbounds.campaign.answers import keys
from jalbounds.campaign.contenders import Fixed
from jalbounds.campaign.course import FOR_OTHER_CLASSES, Certified, Key, PastTrial, Trial
from jalbounds.campaign.situation import Situation
from jalbounds.campaign.skill import Skill
from jalbounds.campaign.trials import Reading, read_trial
from jalbounds.data.digests import digest

_ROWS_AT_ONCE, _FEWEST_TO_ASK = 200, 10


class Pilot(Situation):
    """It changes `course` in place. After `told` or the goal changes, call `advance`."""

    def advance(self) -> None:
        """Make every decision that the labels so far allow. An audit that no longer fits is left as it is."""
        course = self.course
        self.note_answers()
        self._recover()
        while self.shown is self:
            if course.trial is None:
                appraising.appraise(self)
                if not self._begin_audit():
                    return
            assert course.trial
            skill = self.skill
            course.trial.met |= skill is Skill.SHOWN
            if skill in (Skill.SHOWN, Skill.NONE) or self._misfit() or self.open_in_audit:
                return
            if skill is None and self._should_give_up():
                self.give_up("a new attempt with a better model looked cheaper")
            elif (ahead := self.ahead) and (self.told.answered | ~self.counted)[ahead].all():
                self.reach(1, _ROWS_AT_ONCE)
            else:
                return

    def ask(self, size: int) -> list[int]:
        """The rows that are still open, and then new ones."""
        self.end_a_misfit()
        if self.is_settled:
            return []
        rows = list(dict.fromkeys(self.open_in_audit + self.open))[:size]
        # An audit of another goal only waits for its open rows, and does not grow.
        if (wanted := size - len(rows)) and not self._misfit():
            rows += self.reach(wanted) if self.course.trial else self.pick(wanted)
        # The rows that an audit passes on its way may have labels, and be enough.
        if self.course.trial and (not rows or self.is_settled):
            self.advance()
            return self.ask(size) if self.course.trial is None or self.ahead else []
        return list(dict.fromkeys(rows))

    def end_a_misfit(self) -> None:
        """Give up an audit of another goal or model. Only asking for rows does that, and never a look."""
        if (cause := self._misfit()) and not self.is_settled and not (self.reading and self.open_in_audit):
            self.give_up(cause)
            self.advance()

    def _misfit(self) -> str | None:
        trial = self.course.trial
        if self.is_stale:
            return "its model had changed"
        changed = trial and trial.goal != self.course.goal and self.skill is None
        return "the goal had changed" if changed else None

    def note_answers(self) -> None:
        """Keep each held row's first answer, so that no later one can take its place."""
        course, told = self.course, self.told
        kind = float if course.goal.task == "regression" else str
        held = np.array(course.held, int)
        rows = held[told.answered[held]].tolist()
        new = [row for row in rows if not isinstance(course.first.get(row, ()), kind | None)]
        course.first |= zip(new, keys(told.labels[new], course.goal.task), strict=True)

    def pick(self, size: int) -> list[int]:
        """Rows to train on, the most useful first."""
        course, pool, contender = self.course, self.pool, self.contender
        open_, x = np.isin(pool, self.trainable), self.x[pool]
        if not (size := min(size, int(open_.sum()))):
            return []
        seed = int(digest(course.seed, len(course.asked)), 16) % 2**31
        if contender and self.outsider is None and course.trial is None:
            places = pick_rows(contender.model, x, self.told.labelled[pool], open_, size, seed)
        else:
            steering: dict[str, Any] = {}
            if contender and self.outsider:
                chances = contender.probabilities
                steering = (
                    {"probabilities": chances(pool)} if chances else {"predictions": contender.predict(pool)}
                )
            options = {"task": course.goal.task, "standardise": self.encoding.each_column, **steering}
            y = self.told.labels[pool]
            places = select(x, y, size, skip=~open_, seed=seed, missing_label=np.nan, **options).indices
        course.asked += pool[places].tolist()
        return pool[places].tolist()

    def begin_audit(self, *, probe: bool = False) -> None:
        """Freeze the model, and stake a part of the purse on it."""
        course, appraisal = self.course, self.appraisal
        stake = max((plan.PROBE_STAKE if probe else plan.STAKE) * course.purse, 1e-300)
        expected, trust = self.risk, plan.trust_in(appraisal.weight)
        if probe or isinstance(self.outsider, Fixed):
            expected, trust = plan.HOPE * course.goal.limit(appraisal.scale), plan.LEAST_TRUST
        spent = stake * (1 + FOR_OTHER_CLASSES * (course.goal.metric == "balanced-error"))
        course.purse = max(course.purse - spent, 0.0)
        course.trial = Trial(course.goal, stake, expected, trust, [], self.trusts_given, False)

    def give_up(self, cause: str) -> None:
        """End the audit. Its rows go over to training, and what is left of its stake goes back."""
        course, trial, appraisal = self.course, self.course.trial, self.appraisal
        assert trial
        reading = None
        # If the task has changed, its answers are of another kind now, and nothing is paid back.
        if trial.goal.task == course.goal.task:
            reading = read_trial(course, self.told, self.counted)
            kept = read_trial(course, self.told, self.counted, closing=True).kept
            course.purse = min(course.purse + trial.stake * kept, 1.0)
        first = {row: course.first.pop(row) for row in course.audited if row in course.first}
        met = trial.met or (reading and reading.certifies(reading.limit) and not course.certified)
        if met and not (reading and self._has_better_certificate(trial, reading)):
            course.certified = Certified(trial, appraisal, course.released, first)
            self.earlier = None if self.is_stale else self.contender
        if first:
            course.notice = (
                f"The last audit was given up, because {cause}. Its {len(first)} labels now train."
            )
        course.released += len(trial.predictions)
        if trial.trusts_given and course.released >= course.uniform:
            course.released = len(course.reserve)
        course.trial = None
        if trial.goal != course.goal:
            course.past = []
        elif reading and reading.labels:
            weight = reading.paid.weight
            found = float(weight * np.nan_to_num(reading.estimate))
            course.past.append(PastTrial(appraisal.model, len(self.training), found, weight * appraisal.risk))
        if self.is_stale:
            course.appraisal, self.contender, self.is_stale = None, None, False

    def _has_better_certificate(self, trial: Trial, reading: Reading) -> bool:
        """Than `reading`, which may have met only an easy goal that the user looked at."""
        kept = self.kept_certificate
        if kept is None or not kept[0].is_like(trial.goal):
            return False
        bound = trial.goal.shown(reading.bound, self.appraisal.scale)
        return kept[1] > bound if trial.goal.is_score else kept[1] < bound

    def _recover(self) -> None:
        """Find out whether the models in hand are those on record."""
        course = self.course
        if course.trial and course.trial.goal.task != course.goal.task:
            self.give_up("the task had changed")
        if (earlier := self.certified) and not earlier.has_its_model():
            self.earlier = None
        if course.appraisal is None or self.is_stale or self.has_its_model():
            return
        if course.trial is None:
            course.appraisal = self.contender = None
            return
        self.contender = appraising.fit(self)[1]
        self.is_stale = not self.has_its_model()
        if self.is_stale and self.outsider is None:
            self.contender = None

    def _begin_audit(self) -> bool:
        """Begin one if that is the cheapest way to the goal, or the only one."""
        course = self.course
        stuck = not len(self.trainable) and not self.open
        unanswered = not self.told.answered[course.held].all()
        if not course.held or (not stuck and (self.contender is None or not self.ahead)):
            return False
        if (
            self.contender is None
            or (stuck and not self.ahead)
            or (stuck and not unanswered and not course.given)
        ):
            # There is nothing to audit, or nothing to audit with, so the last rows may as well train.
            course.released = len(course.reserve)
            appraising.appraise(self)
            return False
        labels, more = self.prospect.best(self.risk, self.nats(course.purse))
        ripe = self.appraisal.labels >= plan.FEWEST_FOR_TRAINING or isinstance(self.outsider, Fixed)
        promising = ripe and labels < math.inf and more == 0
        if (
            not stuck
            and self.appraisal.asked * len(course.held) < _FEWEST_TO_ASK
            and course.goal.metric == "precision"
        ):
            # A model that flags nothing would run through the reserve without a label.
            return False
        if promising or stuck or self._are_new_predictions_due():
            self.begin_audit()
        elif plan.is_probe_due(self.appraisal.labels, course.past):
            self.begin_audit(probe=True)
        return course.trial is not None

    def _are_new_predictions_due(self) -> bool:
        """The user's model is audited when it comes, unless it is retrained with each handful of labels."""
        past, appraisal = self.course.past, self.appraisal
        if not isinstance(self.outsider, Fixed) or appraisal.model in [one.model for one in past]:
            return False
        return not past or not 0 < appraisal.labels - past[-1].labels < plan.FEWEST_FOR_TRAINING

    def _should_give_up(self) -> bool:
        course, reading = self.course, self.reading
        assert course.trial and reading
        rows = len(reading.paid.losses)
        if not self.ahead or not rows or (reading.too_few and reading.waits_for_unlabelled(self.limit)):
            return False
        afresh = self.nats(course.purse + course.trial.stake * reading.kept)
        return self.prospect.should_give_up(self.risk, reading.nats - reading.earned, afresh, rows)

    def reach(self, size: int, most: int | None = None) -> list[int]:
        """Take the audit on to its next `size` rows that need asking for, or by `most` rows. Return those.

        It ends right at the last of them. To take in the rows behind it would be to look ahead.
        """
        course = self.course
        assert course.trial and self.contender
        ahead, start = np.array(self.ahead[:most], int), course.released + len(course.audited)
        if course.trial.trusts_given and start < course.uniform:
            ahead = ahead[: course.uniform - start]
        predictions: list[Key | None] = []
        costly = np.zeros(0, bool)
        while len(predictions) < len(ahead) and costly.sum() < size:
            rows = ahead[len(predictions) :][: max(2 * len(predictions), _ROWS_AT_ONCE)]
            predictions += keys(self.contender.predict(rows), course.goal.task)
            costly = course.goal.needs_label(np.array(predictions, object))
            costly &= (self.counted & ~self.told.answered)[ahead[: len(predictions)]]
        count = int(np.count_nonzero(np.cumsum(costly) - costly < size))
        course.trial.predictions += predictions[:count]  # type: ignore[arg-type]
        new = ahead[:count][costly[:count]].tolist()
        course.asked = list(dict.fromkeys(course.asked + new))
        return new
