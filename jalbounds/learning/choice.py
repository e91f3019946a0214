"""One learner for quantities: the evidence chooses between the kernel for tables and an interpolant."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jalbounds.core.checks import is_concrete
from jalbounds.core.models.kernel import LearnerKernel
from jalbounds.core.numerics import first_of_equals, row_hashes, rows_of, top_rows
from jalbounds.core.pytrees import Params, Scalar
from jalbounds.core.staging import cond, stage
from jalbounds.core.tasks import REGRESSION
from jalbounds.learning.fitting import fit
from jalbounds.learning.interpolating import Interpolating
from jalbounds.learning.interpolation import FIRST_LABELS, conditioned, first_params, refined_params
from jalbounds.learning.machine import Fit, LabelledRows

_FEWEST_LABELS = 5
_FEWEST_VALUES = 0.4
"""As a share of the labels. With fewer different values they are ratings or counts, and not smooth."""
_LEAST_LEAD, _LEAD_FOR_A_LABEL = 5.0, 0.2
"""In nats. The kernel that interpolates has more parameters, and they are fitted more closely."""
_MOST_UNEXPLAINED = 0.3
"""Of the labels' variance. Noise can be interpolated too, but then no label is foretold by the others."""


def better_fit(
    key: jax.Array,
    plain: Fit,
    kernels: tuple[LearnerKernel, Interpolating],
    labels: LabelledRows,
    params: Params = None,
) -> Fit:
    """`plain`, the fit of the first kernel; or that of the second, if the labels favour it.

    Given `params`, the second keeps them. Work that cannot change the choice is skipped.
    """
    kernel, (labels, may_win, had_copies) = kernels[1], _without_copies(labels)
    if is_concrete(may_win) and not may_win:
        return plain
    if params is None:
        few = _first_labels(key, labels)
        first = cond(may_win, lambda: first_params(key, kernel, few, None), lambda: kernel.params)
        if len(labels.real) > FIRST_LABELS:
            fits = fit(key, kernels[0], REGRESSION, few), conditioned(kernel.with_params(first), few, None)
            may_win = may_win & _is_favoured(*fits, few, 0.6)
        if is_concrete(may_win) and not may_win:
            return plain
        params = cond(may_win, lambda: refined_params(key, first, kernel, labels, None), lambda: first)
    exact = conditioned(kernel.with_params(params), labels, None)
    # Copies flatter `plain` too. Under a transformation, a second fit would double the program.
    rival = fit(key, kernels[0], REGRESSION, labels) if is_concrete(had_copies) and had_copies else plain
    wins = may_win & _is_favoured(rival, exact, labels, 1.0)
    if is_concrete(wins):
        return exact if wins else plain
    both: dict[str, Any] = {"rival": plain.machine, "wins": wins.astype(float)}
    terms = jax.tree.map(lambda one, other: jnp.where(wins, one, other), exact.terms, plain.terms)
    return dataclasses.replace(plain, machine=dataclasses.replace(exact.machine, **both), terms=terms)


@stage()
def _without_copies(labels: LabelledRows) -> tuple[LabelledRows, jax.Array, jax.Array]:
    """A copy would seem to prove that there is no noise. Also: may the rest be smooth, and were there any?"""
    real = first_of_equals(row_hashes(jnp.column_stack([labels.x, labels.y])), ~labels.real) & labels.real
    count, values = real.sum(), jnp.sum(first_of_equals(labels.y, ~real) & real)
    may_be_smooth = (values >= _FEWEST_LABELS) & (values >= _FEWEST_VALUES * count)
    return dataclasses.replace(labels, real=real), may_be_smooth, count < labels.real.sum()


@stage()
def _first_labels(key: jax.Array, labels: LabelledRows) -> LabelledRows:
    if len(labels.real) <= FIRST_LABELS:
        return labels
    return rows_of(labels, top_rows(jax.random.uniform(key, labels.real.shape) + labels.real, FIRST_LABELS))


@stage()
def _is_favoured(plain: Fit, exact: Fit, labels: LabelledRows, strictness: Scalar) -> jax.Array:
    count, real = labels.real.sum(), jnp.asarray(labels.real)
    losses = [one.terms.risk + one.terms.complexity for one in (plain, exact)]
    leads = (losses[0] - losses[1]) * count > strictness * (_LEAST_LEAD + _LEAD_FOR_A_LABEL * count)
    unexplained = jnp.mean((exact.machine.likelihood.predict(exact.scores) - labels.y) ** 2, where=real)
    return leads & (strictness * unexplained < _MOST_UNEXPLAINED * jnp.var(labels.y, where=real))
