"""`local_bound`: the objective that `learn` and `select` descend, as a pure function."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.api.learner.model import LearnedModel
from jalbounds.certify import premises
from jalbounds.certify.certificate import Bound, Certificate, Subject
from jalbounds.core import checks
from jalbounds.core.bounds.local import DELTA, local_terms
from jalbounds.core.checks import as_array, checked, require
from jalbounds.core.models.likelihoods import ClassLikelihood
from jalbounds.core.models.posterior import Observed
from jalbounds.core.models.quantities import QuantityLikelihood, Tail
from jalbounds.core.numerics import as_float, support
from jalbounds.core.pytrees import Array, ArrayLike, Scalar
from jalbounds.core.tasks import CLASSIFICATION, REGRESSION, as_task
from jalbounds.core.terms.terms import Terms
from jalbounds.learning.machine import Machine
from jalbounds.learning.mixture import Mixture


@checked
def local_bound(
    params: dict[str, ArrayLike] | LearnedModel,
    chances: ArrayLike,
    x: ArrayLike,
    y: ArrayLike,
    labelled: ArrayLike,
    candidates: ArrayLike,
    *,
    n_classes: int | None = None,
    delta: Scalar = DELTA,
) -> Bound:
    """`J(θ, a)`: the four terms around a kernel machine's posterior, after a soft query. It is `indicative`.

    Args:
        params: `θ`, as `{"weights": (9,), "scales": (features,)}`. Zeros are the centre of its prior.
            Or a model from `learn`, for the very bound that it and `select` descended, with its kernel.
        chances: for each candidate, its chance of being asked, as `Chances` gives them.
        x, y: the standardised pool, and standardised quantities or classes from 0. With a model: its pool
            and its quantities as they stand, or positions in `model.classes`.
        labelled: a mask. If it is traced, every row is kept room for, which is slow.
        candidates: the positions of the rows that may be asked. A call costs the cube of their number.
        n_classes, delta: None for a quantity; and the `δ` of the confidence term.
    Returns: a `Bound`, differentiable in `params`, `chances` and `x`.
    Raises: ValueError for chances outside [0, 1], a label that is no class, or shapes that differ.

    >>> x = np.linspace(-1, 1, 20)[:, None]
    >>> data, params = (x, x[:, 0], x[:, 0] < -0.5, [10, 19]), {"weights": np.zeros(9), "scales": np.zeros(1)}
    >>> bool(local_bound(params, [0, 1], *data).shift < local_bound(params, [0, 0], *data).shift)
    True
    """
    checks.check_points("x", x)
    checks.check_delta(delta)
    y, labelled, candidates = as_array(y), as_array(labelled), as_array(candidates)
    for name, values, length in (
        ("y", y, len(x)),
        ("labelled", labelled, len(x)),
        ("chances", chances, len(candidates)),
    ):
        checks.check_length(name, values, length)
    checks.check_range("chances", chances, 0, 1, 1e-6)
    require(labelled.dtype == bool, f"labelled must be a boolean mask, got dtype {labelled.dtype}")
    require(((candidates >= 0) & (candidates < len(x))).all(), "candidates must be positions in x")

    if isinstance(params, LearnedModel):
        require(not params.outputs, "local_bound takes a model of one output")
        task, machine = as_task(params.task).with_classes(max(len(params.classes), 1)), params.machine
        rows, labels = params.in_kernel_units(params.features(x)[:]), params.label_units(y[:, None])[:, 0]
    else:
        task = (REGRESSION if n_classes is None else CLASSIFICATION).with_classes(n_classes)
        rows, labels, one = as_float(x), as_float(y), 1.0
        prior = Mixture.at_prior(task, rows.shape[1])
        kernel = prior.with_params(prior.checked_params(params, rows.shape[1]))
        classes = np.array(task.classes, float)
        likelihood = (
            ClassLikelihood(one, classes)
            if task.classes
            else QuantityLikelihood(one, 0.0, 1.0, Tail(0.0, 0.0, 0.0))
        )
        machine = Machine(kernel, likelihood, None, np.zeros(0), np.zeros((0, 1)))
    require(
        (task.is_label(y) | ~labelled).all(),
        "a labelled row's y is not finite, or is no class below n_classes",
    )
    query = candidates.astype(np.int32), as_float(chances)
    return as_local_bound(machine.run(_terms, rows, labels, *support(labelled), *query, delta))


@jax.jit
def _terms(machine: Machine, x: Array, y: Array, sites: Array, real: Array, *rest: Any) -> Terms:
    """Of the machine, only the kernel and the likelihood count."""
    kernel, likelihood = machine.kernel, machine.likelihood
    targets = (likelihood.targets(jnp.where(real, y[sites], 0.0)) - kernel.mean(x[sites])) * real[:, None]
    seen = Observed(kernel.points(x[sites]), real, targets, likelihood.free_outputs)
    return local_terms(kernel, likelihood, seen, x, *rest)


def as_local_bound(terms: Terms) -> Bound:
    """A log loss has no trivial bound."""
    return Certificate(terms, (premises.GAUSSIAN_MODEL,), {}, np.inf, Subject("log loss")).as_bound()
