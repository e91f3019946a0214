"""The named settings: the paper's six, the clipped hinge, and their forms for several classes."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jalbounds.core.checks import check_choice, check_positive, checked, is_concrete, require, widen
from jalbounds.core.ipm.measures import Kantorovich, Measure, TotalVariation
from jalbounds.core.models import losses
from jalbounds.core.models.gaussian import GaussianSum
from jalbounds.core.models.hypothesis import Hypothesis
from jalbounds.core.models.linear import Linear
from jalbounds.core.models.relu import ReluNetwork
from jalbounds.core.models.setting import Setting
from jalbounds.core.pytrees import Scalar

_Parts = tuple[Hypothesis, losses.Loss, int | None, Measure]


@checked
def setting(
    name: str,
    *,
    radius: Scalar | None = None,
    x_max: Scalar = 1.0,
    y_max: Scalar = 1.0,
    hypothesis: Hypothesis | None = None,
    **options: Any,
) -> Setting:
    """Build a named setting.

    Args:
        name: one of `SETTINGS`.
        radius: the radius of the weights. By default the paper's condition, which makes the loss's
            Lipschitz constant or its range 1.
        x_max, y_max: bounds on `‖x‖₂` and, for regression, on `|y|`.
        hypothesis: your own class or `Model`, to pair with this setting's loss and IPM.
        options: `bias_radius` (all but `gaussian-l1`); `width` and `n_centres` (`gaussian-l1`);
            `hidden` and `layer_radius` (networks); `n_classes` (classifiers).
    Returns: a `Setting`: a class of models, a loss, an IPM and the ranges of the data.
    Raises: ValueError for an unknown name or option, or a radius or range that is not positive.

    >>> setting("logistic-log", x_max=2.0).hypothesis.radius == math.log(math.e - 1) / 2
    True
    """
    check_choice("setting", name, SETTINGS)
    build = _BUILDERS[name]
    for option in options:
        check_choice(f"option of {name}", option, list(inspect.signature(build).parameters)[3:])
    radius, x_max, y_max = widen(radius), widen(x_max), widen(y_max)
    options = {option: widen(value) for option, value in options.items()}
    for option, value in {"radius": radius, "x_max": x_max, "y_max": y_max, **options}.items():
        if value is not None:
            check_positive(option, value, allow_zero=option == "bias_radius")
    if hypothesis is not None:
        require(radius is None, "radius belongs to the named class; your hypothesis states its own")
        radius = 1.0
    named, loss, n_classes, ipm = build(radius, x_max, y_max, **options)
    loss = losses.ClippedHinge(loss) if "clipped" in name else loss
    hypothesis = named if hypothesis is None else hypothesis
    return Setting(hypothesis, loss, x_max, y_max, n_classes, ipm, name)


def _linear_l1(radius: Scalar | None, x_max: Scalar, y_max: Scalar, bias_radius: Scalar = 1.0) -> _Parts:
    return Linear(1.0 if radius is None else radius, bias_radius), losses.Absolute(), None, Kantorovich()


def _linear_l2(
    radius: Scalar | None, x_max: Scalar, y_max: Scalar, bias_radius: Scalar | None = None
) -> _Parts:
    if bias_radius is None and radius is None:
        bias_radius = _choose(y_max < 1, (1 - y_max) / 2, y_max)
    bias_radius = 1.0 if bias_radius is None else bias_radius
    if radius is None:
        # The condition is empty for large targets. Meet it for y / scale, and stay in the user's units.
        taken = y_max + bias_radius
        scale = _choose(taken < 1, 1.0, 2 * taken)
        radius = (scale - taken) / x_max
    return Linear(radius, bias_radius), losses.Squared(), None, TotalVariation()


def _gaussian_l1(
    radius: Scalar | None, x_max: Scalar, y_max: Scalar, width: Scalar = 1.0, n_centres: int = 16
) -> _Parts:
    radius = width**2 / (2 * x_max) if radius is None else radius
    return GaussianSum(radius, x_max, width, n_centres), losses.Absolute(), None, Kantorovich()


def _logistic_log(
    radius: Scalar | None, x_max: Scalar, y_max: Scalar, bias_radius: Scalar | None = None, n_classes: int = 2
) -> _Parts:
    outputs = _outputs(n_classes)
    if radius is None:
        # The largest score at which the loss is 1. With more classes it is log(classes) > 1 at score 0.
        score = math.log(math.e - 1) - (0.0 if bias_radius is None else bias_radius)
        require(not outputs, "no model for several classes has a log loss below 1; give a radius")
        require(score > 0, "this bias_radius alone breaks the paper's condition; give a radius")
        radius = score / x_max
    loss = losses.CrossEntropy(float(n_classes)) if outputs else losses.Logistic()
    return Linear(radius, bias_radius, outputs), loss, n_classes, TotalVariation()


def _svm_hinge(
    radius: Scalar | None, x_max: Scalar, y_max: Scalar, bias_radius: Scalar = 1.0, n_classes: int = 2
) -> _Parts:
    outputs = _outputs(n_classes)
    radius = (2**-0.5 if outputs else 1.0) if radius is None else radius
    loss = losses.MulticlassHinge() if outputs else losses.Hinge()
    return Linear(radius, bias_radius, outputs), loss, n_classes, Kantorovich()


def _mlp_hinge(
    radius: Scalar | None,
    x_max: Scalar,
    y_max: Scalar,
    bias_radius: Scalar = 1.0,
    n_classes: int = 2,
    hidden: tuple[int, ...] = (16,),
    layer_radius: Scalar = 1.0,
) -> _Parts:
    """`radius` bounds the product of the layers' norms."""
    require(isinstance(hidden, tuple | list) and len(hidden) > 0, "hidden must list the layers' widths")
    linear, loss, _, ipm = _svm_hinge(radius, x_max, y_max, bias_radius, n_classes)
    assert isinstance(linear, Linear)
    head = Linear(linear.radius / layer_radius ** len(hidden), bias_radius, linear.outputs)
    return ReluNetwork(head, layer_radius, bias_radius, tuple(hidden)), loss, n_classes, ipm


def _outputs(n_classes: int) -> tuple[int, ...]:
    require(n_classes >= 2, f"n_classes must be at least 2, got {n_classes}")
    return () if n_classes == 2 else (n_classes,)


def _choose(condition: bool | jax.Array, first: Scalar, second: Scalar) -> Scalar:
    # Plain numbers stay plain, so that they can still be checked inside a caller's trace.
    return (first if condition else second) if is_concrete(condition) else jnp.where(condition, first, second)


_BUILDERS: dict[str, Callable[..., _Parts]] = {
    "linear-l1": _linear_l1,
    "linear-l2": _linear_l2,
    "gaussian-l1": _gaussian_l1,
    "logistic-log": _logistic_log,
    "svm-hinge": _svm_hinge,
    "mlp-hinge": _mlp_hinge,
    "svm-clipped-hinge": _svm_hinge,
    "mlp-clipped-hinge": _mlp_hinge,
}

SETTINGS = tuple(_BUILDERS)
"""The names that `setting` knows; the first six are the paper's."""
