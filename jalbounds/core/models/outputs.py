"""What a classifier's outputs mean: the class that its user reads off them, and the logits to train on.

Outputs have shape `(rows, classes)`, or `(rows, 1)` for two classes. They are probabilities or logits.
"""

import jax.numpy as jnp

from jalbounds.core.checks import namespace, widen
from jalbounds.core.pytrees import Array


def as_outputs(returned: Array, rows: int, classes: int) -> Array:
    """What a model returned, with two axes."""
    shape = getattr(returned, "shape", type(returned).__name__)
    if classes == 2 and shape in ((rows,), (rows, 1)):
        return returned.reshape(rows, 1)
    if shape != (rows, classes):
        wanted = f"({rows}, {classes}), one for each row and each of n_classes"
        raise ValueError(f"the model's scores must have shape {wanted}, got {shape}")
    return returned


def cut_of(probabilities: bool) -> float:
    """A single output above this means class 1."""
    return 0.5 if probabilities else 0.0


def for_each_class(outputs: Array, cut: float = 0.0) -> Array:
    """`(rows, classes)`, where the largest entry is the prediction. Nothing is rounded."""
    outputs, xp = widen(outputs), namespace(outputs)
    return xp.concatenate([xp.full_like(outputs, cut), outputs], 1) if outputs.shape[1] == 1 else outputs


def as_logits(outputs: Array, probabilities: bool, *, training: bool = False) -> Array:
    """`(rows, classes)`. A probability of 0 gives a finite logit."""
    if not probabilities:
        return for_each_class(outputs)
    # A floor stops the gradient below it, so training has the lowest one whose reciprocal cannot overflow.
    limits = jnp.finfo(jnp.result_type(outputs.dtype, float))
    floor = float(limits.tiny) ** 0.8 if training else 1e-7
    outputs, xp = widen(outputs), namespace(outputs)
    shares = xp.concatenate([1 - outputs, outputs], 1) if outputs.shape[1] == 1 else outputs
    return xp.log(xp.abs(shares) + floor)
