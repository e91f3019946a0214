"""`local_bound`: the objective that `learn` and `select` descend, as a pure function."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.certify import premises
from jalbounds.certify.certificate import Bound, Certificate, Subject
from jalbounds.core import checks
from jalbounds.core.bounds.local import local_terms
from jalbounds.core.checks import as_array, checked, namespace, require
from jalbounds.core.models.mixture import PARTS, Mixture, Points
from jalbounds.core.models.posterior import Observed, class_targets
from jalbounds.core.numerics import as_float, support
from jalbounds.core.pytrees import ArrayLike, Scalar
from jalbounds.core.terms.terms import Terms

_terms = jax.jit(local_terms)


@checked
def local_bound(
    params: dict[str, ArrayLike],
    chances: ArrayLike,
    x: ArrayLike,
    y: ArrayLike,
    labelled: ArrayLike,
    candidates: ArrayLike,
    *,
    n_classes: int | None = None,
    delta: Scalar = 0.05,
) -> Bound:
    """`J(θ, a)`: the four terms around a kernel machine's posterior, after a soft query. It is `indicative`.

    Args:
        params: `θ`, as `{"weights": (9,), "scales": (features,)}`. Zeros are the centre of its prior.
        chances: for each candidate, its chance of being asked, as `Chances` gives them.
        x, y: the standardised pool, and standardised quantities or classes from 0.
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
    x, y, labelled, candidates = as_float(x), as_array(y), as_array(labelled), as_array(candidates)
    for name, values, length in (
        ("y", y, len(x)),
        ("labelled", labelled, len(x)),
        ("chances", chances, len(candidates)),
        ("params['weights']", params["weights"], len(PARTS)),
        ("params['scales']", params["scales"], x.shape[1]),
    ):
        checks.check_length(name, values, length)
    checks.check_range("chances", chances, 0, 1, 1e-6)
    require(labelled.dtype == bool, f"labelled must be a boolean mask, got dtype {labelled.dtype}")
    require(((candidates >= 0) & (candidates < len(x))).all(), "candidates must be positions in x")
    valid = namespace(y).isfinite(y) if n_classes is None else (y % 1 == 0) & (y >= 0) & (y < n_classes)
    require((valid | ~labelled).all(), "a labelled row's y is not finite, or is no class below n_classes")

    rows, real = support(labelled)
    labels = as_float(y)[rows][:, None]
    targets = labels if n_classes is None else class_targets(labels == np.arange(n_classes)[None], n_classes)
    seen = Observed(Points.plain(x[rows]), real, jnp.where(real[:, None], targets, 0.0), n_classes or 0)
    kernel = Mixture.at_prior(np.ones(x.shape[1], bool), classes=n_classes is not None)
    kernel = dataclasses.replace(kernel, params={name: as_float(params[name]) for name in kernel.params})
    return as_local_bound(
        _terms(kernel, seen, Points.plain(x), candidates.astype(np.int32), as_float(chances), delta)
    )


def as_local_bound(terms: Terms) -> Bound:
    """A log loss has no trivial bound."""
    return Certificate(terms, (premises.GAUSSIAN_MODEL,), {}, np.inf, Subject("log loss")).as_bound()
