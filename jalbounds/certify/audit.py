"""An audit's certificate, and what to do about its target."""

import dataclasses
from typing import Any

from jalbounds.certify.certificate import Certificate
from jalbounds.certify.draws import Draws
from jalbounds.certify.sentences import claim, confidence_level, listed, plain_fields
from jalbounds.certify.stopping import labels_to_certify, may_stop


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
    certificate: Certificate = dataclasses.field(kw_only=True, default=None, repr=False, compare=False)  # type: ignore[assignment]

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON."""
        return plain_fields(self)

    def __str__(self) -> str:
        total = self.total_delta or self.delta
        chance = f"probability {confidence_level(total)}{' over all checks together' * (total != self.delta)}"
        lines = [
            f"{claim(self, chance)} ({self.guarantee}{', vacuous' * self.vacuous}).",
            f"Its estimate is {self.estimate:.4g}, with {self.labels} audit labels.",
            *listed("It assumes:", self.assumptions),
            self.advice,
        ]
        return "\n".join(filter(None, lines))


def decision(result: Audit) -> Audit | None:
    """`result` with `stop` and `advice` set. None if it is certified and misses its target."""
    target, advice = result.target, ""
    if (stop := may_stop(result.guarantee, result.bound, target)) and result.vacuous:
        stop = False
        advice = (
            f"This is no stop: the target of {target:g} is met, but the model has shown itself no better "
            "than a constant answer. For a rare class, aim at its recall; or set a lower target."
        )
    elif stop:
        advice = f"You can stop: the target of {target:g} is met."
    elif target is not None and result.guarantee == "certified":
        return None
    elif target is not None:
        advice = f"This audit cannot certify the target of {target:g}: see the first assumption."
    return dataclasses.replace(result, stop=stop, more_labels=0 if stop else None, advice=advice)


def size_needed(result: Audit, draw: Draws, *, delta: float, max_loss: float, method: str) -> int | None:
    """The size of an audit like `result` that would certify its target; None if the model is too poor."""
    assert result.target is not None
    unused = draw.unused
    used_total = result.bound * draw.pool_size - result.bound_on_unused * unused
    # What the unused rows must show for the whole pool to meet the target, and what they showed.
    room, mean = ((risk * draw.pool_size - used_total) / unused for risk in (result.target, result.estimate))
    if room <= max(mean, 0.0):
        return None
    needed = labels_to_certify(room, max(mean, 0.0), delta=delta, max_loss=max_loss, method=method)
    return min(needed or unused, unused) if draw.kind == "uniform" else needed


def advised_on_a_miss(
    result: Audit, draw: Draws, needed: int | None, check: int | None, planned_checks: int | None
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
