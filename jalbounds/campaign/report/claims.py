"""What a campaign's certificate is about, and what it rests on."""

import math
from collections.abc import Callable

import numpy as np

from jalbounds.campaign.snapshot import Snapshot
from jalbounds.campaign.state import FOR_OTHER_CLASSES, AuditState, Reuse
from jalbounds.certify import premises
from jalbounds.certify.certificate import NOT_IN_SOURCE, SINGLE_ROWS, Subject, new_rows
from jalbounds.certify.premises import Premise

_SHOWN_CLASSES, _BET = 12, 0.9


def subject_of(now: Snapshot) -> Subject:
    metric, name = now.state.goal.metric, now.model.name if now.model else "the model"
    over = f" over {named_classes(now)}" if metric.is_by_class and now.estimate.classes else ""
    passed_over = bool(now.population.shared) and not now.state.sample.is_late
    return Subject(f"{metric}{over}", name, _scope(now) + NOT_IN_SOURCE * passed_over)


def named_classes(now: Snapshot) -> str:
    classes = now.estimate.classes
    more = f" and {len(classes) - _SHOWN_CLASSES} more" * (len(classes) > _SHOWN_CLASSES)
    return f"the classes {', '.join(map(repr, classes[:_SHOWN_CLASSES]))}{more}"


def _is_of_this_table(now: Snapshot) -> bool:
    """A mean over classes has no bound for a fixed set of rows, so it takes a further premise instead."""
    is_seen = now.state.sample.drawn != "first" or now.may_know_the_table
    return is_seen and not now.state.goal.metric.is_by_class


def _scope(now: Snapshot) -> str:
    state, sample, groups = now.state, now.state.sample, now.population.groups
    if sample.grouped_by:
        count = len(sample.rows)
        return f"one row from each of the table's {count} groups without a label ({sample.grouped_by})"
    if sample.is_late or not (state.reserve.rows or now.state.audit):
        count = sample.covers[1] if sample.covers else len(now.population)
        deleted = count - int(now.population.present[:count].sum())
        first = "first " * (count < len(now.population))
        return f"the table's {first}{count} rows" + f", with the {deleted} that were deleted" * bool(deleted)
    only_unlabelled, part = bool(sample.given) and not now.counts_given, covered_part(now)
    if not _is_of_this_table(now):
        like = f"those{part and ' of' + part} that came without a label" if only_unlabelled else part[1:]
        return (
            new_rows(like or "the table's", groups.basis)
            if groups.split
            else SINGLE_ROWS + (part and " among" + part)
        )
    which = " that came without a label" * only_unlabelled
    # Picks take the hard rows from the pool, and the reserve then stands for nothing but itself.
    is_whole = not now.trainer.learns and not state.released and sample.drawn == "first"
    is_whole = is_whole and not sample.covers and bool(now.population.present.all())
    if is_whole and groups.split and set(state.asked) <= set(sample.rows):
        return f"this table's rows{which}" + f", one from each group ({groups.basis})" * bool(groups)
    count = now.evidence.tests[0].rows if now.evidence else len(sample.rows)
    return f"this table's {count} random rows that are set aside{which and ' and came without a label'}"


def covered_part(now: Snapshot) -> str:
    """In words, after a space: the rows that the sample was drawn from. Empty if that is all of them."""
    start, stop = now.state.sample.covers or (0, len(now.population))
    if start:
        return f" the {stop - start:,} rows that joined the table after its first {start:,}"
    return f" the table's first {stop:,} rows" * (stop < len(now.population))


def premises_of(now: Snapshot) -> list[Premise]:
    """Call it once the running audit has a label."""
    state, audit, evidence = now.state, now.state.audit, now.evidence
    assert audit and evidence
    metric, sample, found = state.goal.metric, audit.sample, [premises.BLIND_LABELS, premises.ONE_CAMPAIGN]
    if not _is_of_this_table(now):
        found = [premises.independent(now.population.groups.basis), premises.SAME_POPULATION, *found]
        found += [premises.GIVEN_LABELS] * bool(sample.given)
        found += [premises.SEEN_RESERVE] * (sample.drawn != "first")
        found += [premises.SEEN_TABLE] * now.may_know_the_table
    found += [premises.OTHER_SOURCE] * (now.population.shared is not None and not sample.is_late)
    if now.answers.deleted and not sample.is_late:
        found.append(premises.KEPT_ALIKE(len(now.answers.deleted)))
    found += [premises.SPARED_ROWS] * now.was_spared
    found += [premises.HONEST_COLUMNS] * (evidence.too_few is not None)
    if sample.is_late:
        found.append(premises.FINISHED_MODEL)
    elif now.trainer.is_users:
        found.append(premises.UNKNOWN_ORDER if now.may_know_the_table else premises.OWN_MODEL)
    if audit.reuse:
        found += _of_reuse(now, audit, audit.reuse)
    if metric.is_by_class and state.classes:
        found.append(premises.NO_OTHER_CLASS(f"{len(state.classes)}, as you have stated"))
    if metric.max_loss is None:
        assert now.model
        found.append(of_the_range(now, now.model.predict, now.estimate.scale))
    return found


def _of_reuse(now: Snapshot, audit: AuditState, reuse: Reuse) -> list[Premise]:
    """A model that came after the audit's rows or labels might owe something to them."""
    if not reuse.share:
        return [premises.NO_SHARE]
    found = [
        premises.REUSED_ROWS,
        *[premises.SPLIT_GROUPS(str(now.population.groups))] * now.has_other_groups,
    ]
    if audit.estimate.model in reuse.blind:
        return found
    if now.trainer.is_users:
        asked, in_table = np.setdiff1d(audit.rows, audit.sample.given).astype(int), now.answers.in_table
        is_exposed = in_table is not None and in_table[asked].any()
        found.append(premises.LABELS_IN_TABLE if is_exposed else premises.LATE_PREDICTIONS)
    return found + [premises.OUTDATED] * now.has_trained_since_draw


def share_of_other_classes(now: Snapshot) -> float:
    """An upper bound on the share of rows in classes that a mean over classes leaves out.

    It bets that each row is of a known class. A row that was skipped, or whose label has changed, may not be.
    """
    evidence = now.evidence
    assert evidence
    test = evidence.tests[0]
    assert test.members is not None
    known = int(test.members.sum())
    needed = evidence.nats - math.log(FOR_OTHER_CLASSES)
    needed -= (np.count_nonzero(test.weights) - known) * math.log1p(-_BET)
    odds = math.expm1(min(needed / max(known, 1), 50)) / _BET
    return odds / (1 + odds)


def of_the_range(now: Snapshot, predict: Callable[[np.ndarray], np.ndarray], limit: float) -> Premise:
    """A prediction that is further than `limit` from its label, or from all labels, refutes the limit."""
    answers, state = now.answers, now.state
    # A user's predictions cost nothing, and the learner's are clipped to the labels' range.
    rows = np.union1d(np.flatnonzero(answers.labelled), state.sample.rows).astype(int)
    rows = np.arange(len(now.population)) if now.trainer.is_users else rows
    predictions, labels = predict(rows).astype(float), answers.labels[rows].astype(float)
    ends = np.fmin.reduce(labels), np.fmax.reduce(labels)
    nearest = np.where(np.isnan(labels), np.fmin(np.fmax(predictions, ends[0]), ends[1]), labels)
    errors = np.abs(predictions - nearest)
    if not errors.max() <= limit:
        worst = int(np.argmax(np.nan_to_num(errors, nan=np.inf)))
        return premises.LIMIT_REFUTED(int(rows[worst]), f"is off by {errors[worst]:g} or more", limit)
    return premises.AT_MOST(limit) if state.goal.max_loss else premises.LIMIT_READ_OFF(limit)
