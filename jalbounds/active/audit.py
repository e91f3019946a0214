"""Bound the risk of any one model from its losses on a random draw of rows."""

import dataclasses
from typing import Any

import numpy as np

from jalbounds.active.draws import AuditDraw, as_positions
from jalbounds.active.inputs import to_numpy
from jalbounds.active.rounding import at_most, confidence_level
from jalbounds.active.stopping import delta_for_check, labels_to_certify
from jalbounds.bounds.guarantee import Premise, stated, unproved, verdict
from jalbounds.bounds.means import METHODS, audit_bound, betting_bound, checked_losses
from jalbounds.checks import check_choice, require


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
    """About how many more audit labels would certify `target`; None if the model must improve first."""

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON."""
        return {**dataclasses.asdict(self), "assumptions": list(self.assumptions)}

    def __str__(self) -> str:
        word = self.guarantee + (", vacuous" if self.vacuous else "")
        lines = [
            f"With probability {confidence_level(self.delta)}, {self.subject} "
            f"is at most {at_most(self.bound)} ({word}).",
            f"Its estimate is {self.estimate:.4g}, with {self.labels} audit labels.",
            "It assumes:",
            *(f"  - {assumption}" for assumption in self.assumptions),
        ]
        if self.target is not None:
            lines.append(self._decision())
        return "\n".join(lines)

    def _decision(self) -> str:
        if self.stop:
            return f"You can stop: the target of {self.target:g} is met."
        if self.guarantee != "certified":
            return f"This audit cannot certify the target of {self.target:g}: see the first assumption."
        if self.more_labels is None:
            return f"The target of {self.target:g} needs a better model: label more rows for training."
        return (
            f"The target of {self.target:g} needs a better model, "
            f"or an audit with about {self.more_labels} more labels."
        )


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

    word = verdict(premises)
    stop, more_labels = False, None
    if target is not None:
        stop = bool(bound <= target) and word["guarantee"] == "certified"
        # What the unused rows must show for the whole pool to meet the target.
        room = (target * draw.pool_size - used_total) / unused
        require(np.isfinite(target) and target > 0, f"target must be finite and positive, got {target}")
        if stop:
            more_labels = 0
        elif room > mean:
            needed = labels_to_certify(
                room, mean, delta=spent, max_loss=max_loss * largest_weight, method=method
            )
            needed = needed if drawn_from is None else min(needed or drawn_from, drawn_from)
            more_labels = None if needed is None else max(1, needed - int(known.sum()))
    return Audit(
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
        stop=stop,
        more_labels=more_labels,
        **word,
    )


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
        stated(
            "every check is counted, and earlier checks decided only whether to stop"
            if repeated
            else "this is the only model checked against these rows"
        ),
    ]
    if method != "anytime":
        premises.append(stated("the number of audit rows was fixed before their labels were seen"))
    if draw.kind == "set-aside":
        premises.append(stated("the pool's rows are independent draws from one population"))
        premises.append(stated("the audit rows, features included, played no part in making the model"))
    else:
        premises.append(stated("the model was finished before the audit rows were drawn"))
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
