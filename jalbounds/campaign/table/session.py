"""From a loop to a snapshot of its campaign, and back."""

import dataclasses

import numpy as np

from jalbounds.campaign import steps
from jalbounds.campaign.answers import Answers
from jalbounds.campaign.models import Fixed, Predictor, Trainer
from jalbounds.campaign.population import Population, row_mask
from jalbounds.campaign.scopes import rule_of
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.campaign.table.loop import CERTIFIED, CURRENT, Loop
from jalbounds.campaign.table.predictions import stated_predictions
from jalbounds.campaign.table.source import source_of
from jalbounds.certify.metrics import Goal
from jalbounds.core.checks import require, warn
from jalbounds.core.tasks import as_task
from jalbounds.data.features.dates import row_dates
from jalbounds.data.groups.partition import Groups
from jalbounds.data.labels.classes import label_key


def why_void(loop: Loop, task: str | None) -> str | None:
    """Why every model meets the goal that was given to a command other than `next`, if it does."""
    goal, max_loss = loop.record.goal or 0.0, loop.record.max_loss
    if task and goal >= (as_task(task).max_loss or np.inf):
        return (
            f"every classifier meets a goal of {goal:g}, since an error rate is at most 1; for 10% pass "
            "--goal 0.1, or pass --task regression if the labels are quantities"
        )
    if max_loss and goal >= max_loss:
        return f"every model meets a goal of {goal:g}, as --max-loss is {max_loss:g}; lower --goal"
    return None


def goal_of(loop: Loop, task: str | None = None) -> Goal:
    """As the user has stated it. `task` counts if no label has shown one."""
    record, task = loop.record, loop.task or task
    if record.metric:
        positive = record.positive and label_key(record.positive)
        goal = Goal.of(record.metric, record.goal, positive, task, record.max_loss, record.tolerance)
        return goal.for_a_table(record.scope)
    # A goal may be stated before any label shows the task, and must not keep labels from being taken.
    if void := why_void(loop, task):
        warn(f"the goal cannot be used: {void}")
    is_usable = not void and (task or (record.goal or 0) < 1)
    return Goal(level=record.goal if is_usable else None, task=task, max_loss=record.max_loss)


def bare_snapshot(loop: Loop) -> Snapshot:
    """The loop's campaign with its goal and labels of now, but without a model."""
    record, count = loop.record, len(loop.table)
    groups = loop.groups if loop.in_loop or record.groups else Groups.of_single_rows(count)
    source = source_of(loop), record.in_source
    population = Population(
        loop.features.values,
        loop.encoding,
        groups,
        row_dates(loop.columns),
        *source,
        places=loop.table.places,
    )
    labels = np.where(loop.labelled, loop.labels.astype(object), np.array(None))
    corrected = frozenset(row for row, _ in record.replaced)
    # A row that was deleted while it was open counts as skipped, for as long as it stays away.
    skipped = record.skipped + sorted(set(record.deleted or ()) & set(record.campaign.asked))
    answers = Answers(
        labels, row_mask(skipped, count), corrected, loop.column.given != "", record.deleted or ()
    )
    state = dataclasses.replace(record.campaign, goal=goal_of(loop), classes=record.classes)
    return steps.note_answers(Snapshot(state, population, answers))


def open_campaign(loop: Loop) -> Snapshot:
    """With its models, once it has taken every step that its labels allow. A lost model is refitted."""
    now, record, trainer = bare_snapshot(loop), loop.record, Trainer()
    state, population = now.state, now.population
    if stated := stated_predictions(loop):
        covers = (audit.sample.covers for audit in (state.audit, state.certified) if audit)
        models = [stated.predictor, *(stated.for_first_rows(one[1]) for one in covers if one)]
        trainer = Fixed(stated.predictor)
        now = now.with_state(goal=goal_of(loop, stated.task))
    else:
        usable = [model for model in loop.models.values() if model.encoding.matches(population.encoding)]
        models = [Predictor.of_learner(model, population.x) for model in usable]
    if not state.by_hand:
        record.task = now.state.goal.task
    by_identity = {model.identity: model for model in models}
    now = now.with_state(unseen=bool(stated and record.unseen in by_identity)).replace(
        trainer=trainer,
        model=by_identity.get(state.estimate.model) if state.estimate else None,
        certified_model=by_identity.get(state.certified.estimate.model) if state.certified else None,
    )
    return rule_of(now).advance(now)


def save_campaign(loop: Loop, now: Snapshot) -> None:
    """Call it before a result is shown, since a test spends its share of δ. Only a loop is written."""
    keep_campaign(loop, now)
    if loop.in_loop:
        loop.save()


def keep_campaign(loop: Loop, now: Snapshot) -> None:
    """Put the state and the models into the loop, to be written when that is next saved."""
    loop.record.campaign = now.state
    if certified := now.state.certified:
        at_hand = [now.certified_model.model] if now.certified_model else []
        loop.keep(CERTIFIED, certified.estimate.model, *at_hand, *loop.models.values())
    if now.model:
        loop.keep(CURRENT, now.model.identity, now.model.model)


def check_model_is_at_hand(loop: Loop, now: Snapshot) -> None:
    """No other model may stand in for the one that was audited. Call it before the campaign is saved."""
    before, after = loop.record.campaign.estimate, now.state.estimate
    refitted = (
        now.state.audit and before and after and before.basis == after.basis and before.model != after.model
    )
    way_on = (
        "`jalbounds status`, which checks"
        if now.state.by_hand
        else "`jalbounds next`, which keeps every label and audits"
    )
    require(
        not (now.shown.is_stale or (refitted and now.state.by_hand)),
        f"the model that was audited cannot be had: {loop.file.beside(CURRENT)} is lost or damaged, or the "
        f"features have changed, and training again gives another model. Put that back; or run "
        f"{way_on} a new model",
    )
