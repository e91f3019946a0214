"""The four terms of each form of the bound, for input that has been checked."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jalbounds.bounds.envelope import largest_extension, split_by_label
from jalbounds.bounds.shift import measure_premises, nearest_weights, repaired_shift, slope_of
from jalbounds.certify.premises import Premise, design_premise, stated
from jalbounds.certify.refute import assumes_nothing, smoothness_premises
from jalbounds.ipm.measures import LossShape, Measure
from jalbounds.models.setting import Setting
from jalbounds.numerics import as_float, normalise, safe_norm
from jalbounds.pytrees import Params, Scalar
from jalbounds.terms.complexity import expected_complexity, mcdiarmid, sample_complexity
from jalbounds.terms.concentration import confidence as published_confidence
from jalbounds.terms.labelled import Labelled, repeats_premises, take
from jalbounds.terms.risk import weighted_loss

Terms = tuple[Any, Any, Any, Any, list[Premise]]
"""Risk, shift, complexity, confidence, and what they rest on."""


@dataclasses.dataclass(frozen=True)
class Request:
    """One call of `bound`."""

    setting: Setting
    params: Params
    x: jax.Array
    given_x: Any
    """`x` as it came, which can be read even inside a caller's trace."""
    sample: Labelled
    q: Any
    counted: bool
    """Whether the caller said how often each row was drawn."""
    design: str | None
    smoothness: Any
    measure: Measure | None
    complexity: str
    key: Any
    spent: dict[str, Scalar]
    for_the_class: LossShape
    for_the_model: LossShape
    """Only the shift may use these constants: it holds for each model alone, and with certainty."""

    def risk(self, v: Any) -> jax.Array:
        points = self.x[self.sample.sites]
        return weighted_loss(self.setting, self.params, points, as_float(self.sample.y), as_float(v))

    def rademacher(self, v: Any) -> tuple[jax.Array, Premise]:
        delta = self.spent.get("signs")
        return sample_complexity(
            self.setting, self.x, self.sample, v, method=self.complexity, key=self.key, delta=delta
        )

    def repeats_premises(self) -> list[Premise]:
        return repeats_premises(self.q, counted=self.counted) if self.design == "sampled" else []

    def smoothness_premises(self, *, fixed: bool) -> list[Premise]:
        classes, y_max = self.setting.n_classes is not None, self.setting.y_max
        return smoothness_premises(
            self.given_x, self.sample, self.smoothness, fixed=fixed, classes=classes, y_max=y_max
        )

    def shift(self, q: Any, risk_under_q: jax.Array, *, fixed: bool) -> tuple[jax.Array, list[Premise]]:
        if self.measure is None:
            moved = repaired_shift(self.x, q, self.for_the_model, self.smoothness)
            return moved, self.smoothness_premises(fixed=fixed)
        return self.measured(self.measure, q, self.for_the_model, risk_under_q), measure_premises(
            self.measure
        )

    def measured(self, measure: Measure, q: Any, loss: LossShape, risk_under_q: jax.Array) -> jax.Array:
        return measure.shift(self.x, normalise(None, len(self.x)), q / q.sum(), loss, risk_under_q)


def passive(request: Request) -> Terms:
    """The paper's Theorem 1: R̂ + 2·Rad + 4k·√(2·log(4/δ)/m)."""
    counts = request.sample.counts
    complexity, premise = request.rademacher(counts / counts.sum())
    confidence = published_confidence(
        counts.sum(), delta=request.spent["sample"], max_loss=request.for_the_class.range
    )
    return (
        request.risk(counts),
        0.0,
        complexity,
        confidence,
        [premise, design_premise(request.design, ["sampled"])],
    )


def published(request: Request) -> Terms:
    """The paper's Theorem 2: Theorem 1 plus the class's constant times the IPM."""
    risk, _, complexity, confidence, (premise, _) = passive(request)
    measure = request.setting.ipm if request.measure is None else request.measure
    q = request.sample.on_pool(request.sample.counts, len(request.x)) if request.q is None else request.q
    shift = request.measured(measure, q, request.for_the_class, risk + complexity + confidence)
    # On the labelled rows' own weights, its terms are at least those of the chosen and noise-free forms.
    covered = ["sampled", "chosen", "noise-free"] if request.q is None else ["sampled"]
    premises = [premise, design_premise(request.design, covered), *measure_premises(measure)]
    return risk, shift, complexity, confidence, premises + request.repeats_premises()


def sampled(request: Request) -> Terms:
    """R̂ + shift(p, q) + 2·E Rad + k·√(log(1/δ)/2m), for m draws from q."""
    counts, k = request.sample.counts, request.for_the_class.range
    m, risk = counts.sum(), request.risk(counts)
    confidence = mcdiarmid(k / jnp.sqrt(m), request.spent["sample"])
    if request.complexity == "closed-form":
        q = jnp.ones(len(request.x)) if request.q is None else as_float(request.q)
        complexity = expected_complexity(request.setting, request.x, q, m)
        premise = stated("the class was fixed before the labels were seen")
    else:
        # One draw moves the deviation by k/m, and 2·Rad on the sample by as much again.
        (complexity, premise), confidence = request.rademacher(counts / m), 2 * confidence
    premises = [premise, design_premise(request.design, ["sampled"]), *request.repeats_premises()]
    if request.q is None:
        return risk, 0.0, complexity, confidence, premises
    shift, assumed = request.shift(request.q, risk + complexity + confidence, fixed=True)
    return risk, shift, complexity, confidence, premises + assumed


def chosen(request: Request) -> Terms:
    """Σ v_j·ℓ_j + shift(p, v) + 2·Rad_v + k·‖v‖·√(log(1/δ)/2)."""
    sample, shift = request.sample, None
    if request.q is None and request.measure is None and not assumes_nothing(request.smoothness):
        v, shift = nearest_weights(request.x, sample, request.for_the_model, request.smoothness)
    else:
        v = _given_weights(request)
    risk, (complexity, premise) = request.risk(v), request.rademacher(v)
    confidence = mcdiarmid(request.for_the_class.range * safe_norm(as_float(v)), request.spent["sample"])
    if shift is None:
        q = sample.on_pool(v, len(request.x))
        shift, assumed = request.shift(q, risk + complexity + confidence, fixed=False)
    else:
        assumed = request.smoothness_premises(fixed=False)
    return (
        risk,
        shift,
        complexity,
        confidence,
        [premise, design_premise(request.design, ["chosen"]), *assumed],
    )


def noise_free(request: Request) -> Terms:
    """Σ v_j·ℓ_j + shift(p, v), with certainty. With no weights given, each row takes its best site."""
    sample, loss = request.sample, request.for_the_model
    premises = [design_premise(request.design, ["noise-free"])]
    if request.q is not None or request.measure is not None:
        v = _given_weights(request)
        risk = request.risk(v)
        shift, assumed = request.shift(sample.on_pool(v, len(request.x)), risk, fixed=True)
        return risk, shift, 0.0, 0.0, premises + assumed
    seen = request.setting.losses(request.params, request.x[sample.sites], sample.y)
    worst = jnp.broadcast_to(loss.range, (len(request.x),))
    if not assumes_nothing(request.smoothness):
        worst = jnp.minimum(
            worst, _extend(request.x, sample, seen[:, None], slope_of(loss, request.smoothness))[:, 0]
        )
    risk, shift = split_by_label(sample, seen, worst)
    return risk, shift, 0.0, 0.0, premises + request.smoothness_premises(fixed=True)


_extend = jax.jit(largest_extension)


def _given_weights(request: Request) -> Any:
    sample = request.sample
    v = sample.counts if request.q is None else take(request.q, sample.sites) * sample.real
    return v / v.sum()
