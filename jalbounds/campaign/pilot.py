"""Steer a `Course`: train, begin an audit, give one up, and say which rows to label."""

import math
from typing import Any

import numpy as np

from jalbounds.api.select import select
from jalbounds.campaign import appraisal as appraising
from jalbounds.campaign import plan
from jalbounds.campaign.contenders import Fixed
from jalbounds.campaign.course import Key, PastTrial, Trial
from jalbounds.campaign.situation import Situation
from jalbounds.campaign.trials import read_trial
from jalbounds.checks import warn
from jalbounds.digests import digest
from jalbounds.learner.picking import fill_batch
from jalbounds.learner.shortlist import Pool

_ROWS_AT_ONCE, _FEWEST_TO_ASK = 200, 10


class Pilot(Situation):
    """It changes `course` in place. After `told` or the goal changes, call `advance`."""

    def advance(self) -> None:
        """Make every decision that the labels so far allow."""
        course = self.course
        self.note_answers()
        self._recover()
        while True:
            if course.trial is None:
                appraising.appraise(self)
                if not self._begin_audit():
                    return
            if self.is_met or (self.is_comparable and self.open_in_audit):
                return
            ahead = course.held[len(course.audited) :]
            if self._should_give_up():
                self.give_up()
            elif ahead and self.told.answered[ahead].all():
                self.reach(1, _ROWS_AT_ONCE)
            else:
                return

    def ask(self, size: int) -> list[int]:
        """The rows that are still open, and then new ones."""
        if self.is_met:
            return []
        rows = list(dict.fromkeys(self.open_in_audit + self.open))[:size]
        if wanted := size - len(rows):
            rows += self.reach(wanted) if self.course.trial else self.pick(wanted)
        # The rows that an audit passes on its way may have labels, and be enough.
        return [] if self.is_met else list(dict.fromkeys(rows))

    def note_answers(self) -> None:
        """Keep each held row's first answer, so that no later one can take its place."""
        course, told = self.course, self.told
        kind = float if course.goal.task == "regression" else str
        held = np.array(course.held, int)
        rows = held[told.answered[held]].tolist()
        new = [row for row in rows if not isinstance(course.first.get(row, ()), kind | None)]
        course.first |= zip(new, told.keys(told.labels[new], course.goal.task), strict=True)

    def pick(self, size: int) -> list[int]:
        """Rows to train on, the most useful first."""
        course, pool, contender = self.course, self.pool, self.contender
        open_, x = np.isin(pool, self.trainable), self.x[pool]
        if not (size := min(size, int(open_.sum()))):
            return []
        seed = int(digest(course.seed, len(course.asked)), 16) % 2**31
        if contender and self.outsider is None and course.trial is None:
            rows = Pool(x, self.told.labelled[pool], open_, np.ones(len(pool)))
            places = fill_batch(
                contender.model.machine, rows, size, math.inf, np.random.default_rng(seed)
            ).rows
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
        course.purse = max(course.purse - stake, 0.0)
        course.trial = Trial(course.goal, stake, expected, trust, [], not isinstance(self.outsider, Fixed))

    def give_up(self) -> None:
        """End the audit. Its rows go over to training, and what is left of its stake goes back."""
        course, reading = self.course, self.reading
        assert course.trial and reading
        kept = read_trial(course, self.told, closing=True).kept
        course.purse = min(course.purse + course.trial.stake * kept, 1.0)
        for row in course.audited:
            course.first.pop(row, None)
        course.released += len(course.trial.predictions)
        if course.trial.goal != course.goal:
            course.past = []
        elif len(reading.losses):
            found = float(reading.weight * np.nan_to_num(reading.estimate))
            course.past.append(
                PastTrial(
                    self.appraisal.model, len(self.training), found, reading.weight * self.appraisal.risk
                )
            )
        course.trial = None

    def _recover(self) -> None:
        """Make sure that the model in hand is the one on record."""
        course = self.course
        if course.trial and course.trial.goal.task != course.goal.task:
            # Its answers are of another kind now, so nothing is paid back.
            course.released, course.trial = course.released + len(course.audited), None
        if course.appraisal is None or self._is_on_record():
            return
        if course.trial:
            self.contender = appraising.fit(self)[1]
            if self._is_on_record():
                return
            if course.audited and not isinstance(self.outsider, Fixed):
                warn("the model under audit cannot be had again, so that audit ends; its labels will train")
            self.give_up()
        course.appraisal = self.contender = None

    def _is_on_record(self) -> bool:
        """It must also repeat what it said in the audit, which it does not if its features have changed."""
        course, contender = self.course, self.contender
        if contender is None or contender.identity != self.appraisal.model:
            return False
        if not (course.trial and course.audited):
            return True
        then = np.array(course.trial.predictions[:_ROWS_AT_ONCE])
        now = np.array(
            self.told.keys(contender.predict(np.array(course.audited[: len(then)])), course.trial.goal.task)
        )
        same = np.abs(now - then) <= 1e-3 * self.appraisal.scale if then.dtype.kind == "f" else now == then
        # Other arithmetic may tip a row on the boundary.
        return bool(np.count_nonzero(~same) <= len(then) // 100)

    def _begin_audit(self) -> bool:
        """Begin one if that is the cheapest way to the goal, or the only one."""
        course = self.course
        stuck = not len(self.trainable) and not self.open
        unanswered = not self.told.answered[course.held].all()
        if not course.held or (self.contender is None and not stuck):
            return False
        if self.contender is None or (stuck and not unanswered and not course.given):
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
        if course.trial.goal != course.goal:
            return True
        if len(course.audited) == len(course.held) or not len(reading.losses):
            return False
        afresh = self.nats(course.purse + course.trial.stake * reading.kept)
        return self.prospect.should_give_up(
            self.risk, reading.nats - reading.earned, afresh, len(reading.losses)
        )

    def reach(self, size: int, most: int | None = None) -> list[int]:
        """Take the audit on to its next `size` rows that need asking for, or by `most` rows. Return those.

        It ends right at the last of them. To take in the rows behind it would be to look ahead.
        """
        course = self.course
        assert course.trial and self.contender
        ahead = np.array(course.held[len(course.audited) :][:most], int)
        predictions: list[Key | None] = []
        costly = np.zeros(0, bool)
        while len(predictions) < len(ahead) and costly.sum() < size:
            rows = ahead[len(predictions) :][: max(2 * len(predictions), _ROWS_AT_ONCE)]
            predictions += self.told.keys(self.contender.predict(rows), course.goal.task)
            costly = course.goal.needs_label(np.array(predictions, object))
            costly &= ~self.told.answered[ahead[: len(predictions)]]
        count = int(np.count_nonzero(np.cumsum(costly) - costly < size))
        course.trial.predictions += predictions[:count]  # type: ignore[arg-type]
        new = ahead[:count][costly[:count]].tolist()
        course.asked = list(dict.fromkeys(course.asked + new))
        return new
