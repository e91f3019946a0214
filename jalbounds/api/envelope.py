"""`envelope_bound`: a bound for any model of a simulator."""

import jax.numpy as jnp

from jalbounds.certify import premises
from jalbounds.certify.certificate import Bound, Certificate
from jalbounds.certify.refute import shift_premises
from jalbounds.core import checks
from jalbounds.core.bounds.envelope import envelope_terms
from jalbounds.core.checks import as_array, checked, is_concrete, namespace, require, widen
from jalbounds.core.ipm.measures import checked_smoothness
from jalbounds.core.models.losses import Absolute, Loss
from jalbounds.core.numerics import as_float
from jalbounds.core.pytrees import ArrayLike, Scalar
from jalbounds.core.terms.labelled import checked_labels, gather
from jalbounds.core.transport.distances import cast_clouds


@checked
def envelope_bound(
    predictions: ArrayLike,
    x: ArrayLike,
    y: ArrayLike,
    labelled: ArrayLike,
    *,
    label_smoothness: ArrayLike | float,
    y_max: Scalar,
    loss: Loss | None = None,
) -> Bound:
    """Bound any model's mean loss on a pool whose labels come from a noise-free, λ-Lipschitz function.

    An unknown label lies within ±`y_max`, and between max_j (y_j − λ_i·d_ij) and min_j (y_j + λ_i·d_ij).

    Args:
        predictions: the model's, one for each row.
        x, y, labelled, label_smoothness: as in `bound`.
        y_max, loss: a bound on `|y|`, and a loss that is convex in the label; by default the absolute error.
    Returns: a `Bound`, whose `shift` is the unlabelled rows' share at their worst, and `risk` the others'.
    Raises: ValueError for a label outside its range, or input that is not finite.

    >>> import numpy as np
    >>> x, y = [[0.0], [1.0], [2.0], [3.0]], np.array([0, np.nan, np.nan, 1])
    >>> b = envelope_bound([0, 0.3, 0.7, 1], x, y, ~np.isnan(y), label_smoothness=0.5, y_max=1.0)
    >>> round(float(b.total), 3), b.guarantee
    (0.15, 'conditional')
    """
    checks.check_points("x", x)
    checks.check_positive("y_max", y_max)
    smooth = checked_smoothness(label_smoothness, len(x))
    y, labelled = checked_labels(y, labelled, len(x))
    predictions, y_max = as_array(predictions), widen(y_max)
    checks.check_length("predictions", predictions, len(x))
    require(namespace(predictions).isfinite(predictions).all(), "predictions must be finite")
    within = (namespace(y).abs(y) <= as_array(y_max) * (1 + 1e-6)) | ~labelled
    require(within.all(), lambda: f"a label is NaN or outside the range y_max = {y_max}")
    seen, loss = gather(y, labelled), Absolute() if loss is None else loss
    points, _, moved, _ = cast_clouds(x, x)
    moved = 0.0 if moved is None else moved.max()
    rates = as_float(smooth.smoothness)
    terms, narrowest = envelope_terms(loss, as_float(predictions), points, seen, rates, y_max, moved)
    assumed = [premises.DESIGNS["noise-free"], premises.LABELS_IN_RANGE]
    assumed += shift_premises(smooth, x, seen, y_max, fixed=True)
    if not is_concrete(narrowest):
        require(narrowest >= 0, str(premises.NO_POSSIBLE_LABEL))
    elif narrowest < 0:
        assumed.append(premises.NO_POSSIBLE_LABEL)
    of_zero = loss(jnp.zeros(2), jnp.array([-1.0, 1.0]) * y_max).max()
    return Certificate(terms, tuple(assumed), {}, of_zero).as_bound()
