"""Bound the risk of any one model from its losses on a random draw of rows."""

import dataclasses
from typing import Any

import numpy as np

from jalbounds.bounds.audit import METHODS, audit_bound, betting_bound, checked_losses
from jalbounds.certify.draws import AuditDraw, as_positions
from jalbounds.certify.premises import Premise, stated, unproved, verdict
from jalbounds.certify.sentences import at_most, confidence_level
from jalbounds.certify.stopping import delta_for_check, labels_to_certify
from jalbounds.checks import check_choice, require
from jalbounds.inputs.arrays import to_numpy

COUNTED = "every check is counted, and earlier checks decided only whether to stop"


@dataclasses.dataclass(frozen=True)
class Audit:
    """What an audit found. `str()` explains it."""

    bound: float
    subject: str
    """The distribution that `bound` speaks of."""
    estimate: float
    """The same risk as estimated from the audit, with no margin."""
    bound_on_unused: float
    """The bound for the rows that the draw was made from, without the rows in `draw.used`."""
    labels: int
    delta: float
    """What this check spent."""
    method: str
    guarantee: str
    assumptions: tuple[str, ...]
    vacuous: bool
    target: float | None
    stop: bool
    """Whether the risk is certified to be at most `target`."""
    more_labels: int | None
    """About how many more audit labels would certify `target`. None if the model must improve first, or
    if the audit cannot grow and keep its probability."""
    total_delta: float | None = None
    """The chance that any of the numbered checks fails. It is `delta` if there is only one."""
    advice: str = ""
    """What to do about `target`. Following it keeps the chance of a false stop within `total_delta`."""

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON."""
        return {**dataclasses.asdict(self), "assumptions": list(self.assumptions)}

    def __str__(self) -> str:
        word = self.guarantee + (", vacuous" if self.vacuous else "")
        total = self.total_delta or self.delta
        claim = f"{self.subject} is at most {at_most(self.bound)} ({word})."
        opening = f"With probability {confidence_level(total)}"
        if self.guarantee == "indicative":
            opening = "By the formula"
        elif total != self.delta:
            opening += " over all checks together"
        lines = [
            f"{opening}, {claim}",
            f"Its estimate is {self.estimate:.4g}, with {self.labels} audit labels.",
            "It assumes:",
            *(f"  - {assumption}" for assumption in self.assumptions),
            self.advice,
        ]
        return "\n".join(filter(None, lines))


def audit(
    draw: AuditDraw,
    losses: Any,
    *,
    used_losses: Any = None,
    trained_on: Any = None,
    delta: float = 0.05,
    max_loss: float = 1.0,
    method: str = "betting",
    target: float | None = None,
    check: int | None = None,
    planned_checks: int | None = None,
    trivial: float | None = None,
) -> Audit:
    """Bound a model's risk from its `losses` on `draw.rows`, in that order.

    A draw from the rows U left after selection bounds the risk on U alone, so the pool's risk is
    reported as (Σ `used_losses` + |U|·bound) / n. `used_losses` follow `draw.used`. NaN stands for
    a row without a label, and costs `max_loss`; the betting methods may also stop before the last row.

    `trained_on` names the rows whose labels made the model, to be checked against the draw. To check one
    model after another, number them with `check`: the t-th spends δ/(t·(t+1)), or δ/`planned_checks`.
    Without either, this one check spends all of δ. Only `method="anytime"` lets an audit grow after a look.
    `trivial` is the risk of guessing, at which the bound counts as vacuous; by default `max_loss`.

    >>> import jalbounds as jb
    >>> draw = jb.draw_audit(1000, 100, set_aside=True)
    >>> result = audit(draw, [0] * 99 + [1], method="binomial", target=0.1, check=1)
    >>> round(result.bound, 3), result.stop
    (0.054, True)
    """
    check_choice("method", method, METHODS)
    require(
        not (method == "binomial" and draw.kind == "weighted"),
        'a weighted draw needs method="betting" or "anytime"',
    )
    spent = delta_for_check(delta, check, planned_checks)
    if target is not None:
        require(target > 0, f"target must be finite and positive, got {target}")
        require(
            target < max_loss,
            f"every model meets a target of {target:g}, since no loss exceeds max_loss = {max_loss:g}; "
            "write a rate of 10% as 0.1",
        )
    premises = _premises(draw, trained_on, max_loss, method, repeated=(check or planned_checks) is not None)
    values, known = _with_worst_case("losses", losses, len(draw.rows), max_loss)
    require(known.any(), "no audit row has a loss yet")
    used_total = 0.0
    if len(draw.used):
        unknown = np.full(len(draw.used), np.nan)
        used_losses = unknown if used_losses is None else used_losses
        used_total = float(_with_worst_case("used_losses", used_losses, len(draw.used), max_loss)[0].sum())

    unused = draw.pool_size - len(draw.used)
    drawn_from = unused if draw.kind == "uniform" else None
    # Each loss is weighted by p/q. Dividing by the largest such weight keeps it within the loss's range.
    largest_weight = 1 / (unused * draw.least_probability) if draw.kind == "weighted" else 1.0
    scaled = values * (draw.least_probability / draw.probabilities)
    if method == "binomial":
        mean_bound = audit_bound(scaled, delta=spent, max_loss=max_loss, method=method, drawn_from=drawn_from)
    else:
        scaled = scaled[: np.flatnonzero(known)[-1] + 1]
        planned = len(draw.rows) if method == "betting" else None
        mean_bound = max_loss * betting_bound(
            scaled / max_loss, spent, drawn_from=drawn_from, planned=planned
        )
    on_unused = float(min(max_loss, largest_weight * mean_bound))
    mean = float(min(max_loss, largest_weight * scaled.mean()))
    bound = (used_total + unused * on_unused) / draw.pool_size

    result = Audit(
        bound=bound,
        subject="the mean loss on the population that the pool was drawn from"
        if draw.kind == "set-aside"
        else f"the mean loss on the pool's {draw.pool_size} rows",
        estimate=(used_total + unused * mean) / draw.pool_size,
        bound_on_unused=on_unused,
        labels=int(known.sum()),
        delta=spent,
        method=method,
        vacuous=bool(bound >= (max_loss if trivial is None else trivial) * (1 - 1e-12)),
        target=None if target is None else float(target),
        stop=False,
        more_labels=None,
        total_delta=float(delta),
        **verdict(premises),
    )
    if (decided := decision(result)) is not None:
        return decided
    needed = size_needed(result, draw, delta=spent, max_loss=max_loss * largest_weight, method=method)
    return _advised(result, draw, needed, check, planned_checks)


def decision(result: Audit) -> Audit | None:
    """`result` with `stop` and `advice` set. None if it is certified and misses its target."""
    target, stop, advice = result.target, False, ""
    if target is not None and result.guarantee != "certified":
        advice = f"This audit cannot certify the target of {target:g}: see the first assumption."
    elif target is not None:
        if result.bound > target:
            return None
        stop, advice = True, f"You can stop: the target of {target:g} is met."
    return dataclasses.replace(result, stop=stop, more_labels=0 if stop else None, advice=advice)


def size_needed(result: Audit, draw: AuditDraw, *, delta: float, max_loss: float, method: str) -> int | None:
    """The size of an audit like `result` that would certify its target; None if the model is too poor."""
    assert result.target is not None
    unused = draw.pool_size - len(draw.used)
    used_total = result.bound * draw.pool_size - result.bound_on_unused * unused
    # What the unused rows must show for the whole pool to meet the target, and what they showed.
    room, mean = ((risk * draw.pool_size - used_total) / unused for risk in (result.target, result.estimate))
    if room <= max(mean, 0.0):
        return None
    needed = labels_to_certify(room, max(mean, 0.0), delta=delta, max_loss=max_loss, method=method)
    return min(needed or unused, unused) if draw.kind == "uniform" else needed


def _advised(
    result: Audit, draw: AuditDraw, needed: int | None, check: int | None, planned_checks: int | None
) -> Audit:
    """Advise only what δ still pays for. A size that was fixed beforehand cannot grow after a look."""
    missed = f"The target of {result.target:g} is not certified."
    if needed is not None and result.method == "anytime":
        more = max(1, needed - result.labels)
        advice = f"{missed} Label about {more} more rows of the same draw, and repeat this call."
        return dataclasses.replace(result, more_labels=more, advice=advice)
    cause = "It needs a better model." if needed is None else f"It would take an audit of {needed} or so."
    if check == planned_checks:
        way_on = (
            "All of δ is spent, so a further look, at more rows or at another model, would add to the "
            "chance of a false stop. A rule that looks more than once must number its checks from the first"
            ' (check=1), and only method="anytime" lets an audit grow.'
        )
    else:
        following = "as one of the planned checks" if check is None else f"with check={check + 1}"
        where = "" if draw.kind == "set-aside" else ", on a new draw that has every labelled row as used"
        way_on = f"Train further, and check the new model {following}{where}."
    return dataclasses.replace(result, advice=f"{missed} {cause} {way_on}")


def _with_worst_case(name: str, losses: Any, length: int, max_loss: float) -> tuple[np.ndarray, np.ndarray]:
    """The losses with `max_loss` in place of NaN, and which of them were known."""
    values = to_numpy(losses).astype(float)
    require(values.shape == (length,), f"{name} must have shape ({length},), got {values.shape}")
    known = ~np.isnan(values)
    return checked_losses(np.where(known, values, max_loss), max_loss, name), known


def _premises(
    draw: AuditDraw, trained_on: Any, max_loss: float, method: str, *, repeated: bool
) -> list[Premise]:
    premises = [
        stated(f"the loss is 0 or {max_loss:g}" if method == "binomial" else f"no loss exceeds {max_loss:g}"),
        stated("the audit's labels were given without sight of the model's answers"),
        stated(COUNTED if repeated else "this is the only check, on these rows or on any others"),
    ]
    if method != "anytime":
        premises.append(stated("the number of audit rows was fixed before their labels were seen"))
    if draw.kind == "set-aside":
        premises.append(stated("the pool's rows are independent draws from one population"))
        premises.append(stated("the audit rows, features included, played no part in making the model"))
    else:
        premises.append(stated("the model owes nothing to the draw of the audit rows or to their labels"))
    if trained_on is not None:
        trained_on = as_positions("trained_on", trained_on, draw.pool_size)
        leaked = np.intersect1d(trained_on, draw.rows)
        require(
            leaked.size == 0,
            lambda: (
                f"{leaked.size} audit rows were used in training (row {leaked[0]} is one), "
                "so they cannot audit this model; draw new ones"
            ),
        )
        if draw.kind != "set-aside" and np.setdiff1d(trained_on, draw.used).size:
            premises.append(unproved("the model was trained on rows that the draw did not count as used"))
    return premises
