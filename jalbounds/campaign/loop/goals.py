"""What a goal is worth, and what to do when an audit misses it."""

import dataclasses

import numpy as np

from jalbounds.campaign.loop.study import Study
from jalbounds.campaign.storage.record import Record
from jalbounds.certify.audit import Audit, size_needed
from jalbounds.certify.constant import Constant, instead
from jalbounds.certify.draws import Draws
from jalbounds.certify.premises import FRESH


def why_void(record: Record, task: str | None) -> str | None:
    """Why every model meets the goal, if it does."""
    goal = record.goal or 0.0
    if task == "classification" and goal >= 1:
        return (
            f"every classifier meets a goal of {goal:g}, since an error rate is at most 1; for 10% pass "
            "--goal 0.1, or pass --task regression if the labels are quantities"
        )
    if task == "regression" and record.max_loss and goal >= record.max_loss:
        return f"every model meets a goal of {goal:g}, as --max-loss is {record.max_loss:g}; lower --goal"
    return None


def check_goal(record: Record, task: str | None) -> None:
    """Refuse a goal that every model meets."""
    if reason := why_void(record, task):
        raise ValueError(reason)


def on_a_constant(constant: Constant, result: Audit, task: str) -> str | None:
    """With a rare class, a low error rate says little."""
    if constant.is_beaten:
        return None
    more = " More audit labels may yet show that the model is better." * (
        constant.is_open and task != "regression"
    )
    aim = f" {instead(task)}" * (constant.error <= (result.target or 0.0) < result.bound)
    return f"So far {constant} does as well as this model, with an error of {constant.error:.3g}.{more}{aim}"


def advised(
    study: Study, result: Audit, draw: Draws, max_loss: float, next_deltas: dict[str, float]
) -> Audit:
    """The step after a certified miss. `next_deltas` is what a `grown` or a `fresh` audit would spend."""
    rows = study.record.audit
    assert rows is not None
    missed = f"The target of {result.target:g} is not certified."
    late, left = rows.kind == "uniform", len(rows.rows) - len(rows.asked)
    train = "label more rows from `jalbounds query --sheet`" + f", then from {FRESH}" * late
    exact = "binomial" if study.task == "classification" else "betting"
    grown, fresh = (
        size_needed(result, draw, delta=next_deltas[way], max_loss=max_loss, method=method)
        for way, method in (("grown", "anytime"), ("fresh", exact))
    )
    fresh = fresh and min(fresh, int(np.count_nonzero(~study.used)))
    more = None if grown is None else max(1, grown - result.labels)
    if open_rows := len(study.still_open(rows.asked)):
        advice = f"Label the {open_rows} audit rows that are still open: `jalbounds audit --sheet`."
    elif fresh == 0:
        more, advice = None, "No row is left to label, so it needs better features or another model."
    elif fresh is None:
        more, advice = None, f"It needs a better model: {train}."
    elif not late and more is not None and more <= left:
        advice = (
            f"It needs a better model, or about {more} more audit labels: {train}, or from "
            f"`jalbounds audit --batch {more} --sheet`. {left} set-aside rows are left."
        )
    else:
        more, too_few = fresh, "" if late else f" {left} set-aside rows are left, which is too few."
        advice = (
            f"It needs a better model, or a larger audit.{too_few} Either {train}; or draw new rows with "
            f"`jalbounds audit --fresh --batch {fresh} --sheet`, which trains on this audit's labels."
        )
    return dataclasses.replace(result, more_labels=more, advice=f"{missed} {advice}")
