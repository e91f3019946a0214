"""Find out what a network's outputs are before a label is spent, and refuse those that cannot learn.

A fresh network's outputs may all be small or on one side, so it is also run with other weights.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.api.networks.run import Run
from jalbounds.api.networks.scoring import check_rows_are_scored_alone
from jalbounds.core.checks import require, widen
from jalbounds.core.models.network import Network, as_logits, decision_threshold, label_margins
from jalbounds.core.pytrees import Array

_NOISES, _DRAWS_A_NOISE = (0.3, 1.0, 10.0, 1000.0), 6
"""As multiples of each leaf's size."""
_SHIFTED_LEAVES, _SHIFT = 8, 1e6
_ROUNDED_BELOW, _ROUNDED_ABOVE = -1e-6, 1.01
"""How far rounding may take a probability, in any float type."""
_SATURATED_MARGIN, _MOST_SATURATED, _SHRINK, _MOST_SHRINKS = 15.0, 0.05, 0.7, 60
_ADVICE = "end the network with a linear layer, a sigmoid, or a softmax over the classes"


def inspected(run: Run, network: Network, rows: np.ndarray) -> Network:
    """The network, with a note for each mode of whether it gives probabilities. `rows` must not certify."""
    check_rows_are_scored_alone(run, network, rows)
    rows, key = rows[: run.pool.batch_size], run.key("inspection")
    x = next(run.pool.minibatches(rows, np.zeros(len(rows), int), 0, 0, 1)).x

    def in_training(variant: Network) -> np.ndarray:
        return np.asarray(_in_training(run.pool.everywhere(variant), x, key))

    def gives_probabilities(outputs: Callable[[Network], np.ndarray], name: str) -> bool:
        return _are_probabilities(map(outputs, _variants(network, run.rng("inspection"))), name)

    at_inference = gives_probabilities(lambda variant: run.outputs(variant, rows), "output")
    trained = gives_probabilities(in_training, "output in training")
    # Only whole numbers can be predicted classes, so no gradient is compiled for other networks.
    noisy = _with_noise(network, 1.0, run.rng("inspection"))
    tried = network, noisy, _scaled(noisy, 1e-2), _scaled(noisy, 1e-4)
    outputs = np.array([in_training(variant) for variant in tried], float)
    if (outputs == np.round(outputs)).all() and (outputs != outputs[0]).any():
        require(
            any(_has_gradient(run.pool.everywhere(variant), x, key) for variant in tried),
            f"the model's outputs are whole numbers with no gradient, as classes are; {_ADVICE}",
        )
    return dataclasses.replace(network, probabilities=at_inference, probabilities_in_training=trained)


def unsaturated(run: Run, network: Network, rows: np.ndarray, labels: np.ndarray) -> Network:
    """Shrink the weights while they give many of these `rows` a probability near 0 for their own class.

    Rounding leaves such a row no gradient. A fresh network does this on rows with large values.
    """
    if not network.probabilities_in_training:
        return network
    batch, key = next(run.pool.minibatches(rows, labels, 0, 0, 1)), run.key("inspection")
    smaller = network
    for _ in range(_MOST_SHRINKS):
        logits = as_logits(np.asarray(_in_training(run.pool.everywhere(smaller), batch.x, key)), True)
        if np.mean(np.asarray(label_margins(logits, batch.labels)) < -_SATURATED_MARGIN) <= _MOST_SATURATED:
            return smaller
        smaller = _scaled(smaller, _SHRINK)
    return network


def _are_probabilities(batches: Iterable[np.ndarray], name: str) -> bool:
    """Whether no output leaves [0, 1]. Refuses outputs that predict one class whatever the weights."""
    low, high, predicted = np.inf, -np.inf, set()
    for batch in batches:
        outputs = batch.astype(float)
        outputs, single = outputs[~np.isnan(outputs).any(axis=1)], outputs.shape[1] == 1
        low, high = outputs.min(initial=low), outputs.max(initial=high)
        untied = (outputs == outputs.max(axis=1, keepdims=True)).sum(axis=1) == 1
        predicted.update(outputs[untied].argmax(axis=1).tolist())
        probabilities = bool(low >= _ROUNDED_BELOW and high <= _ROUNDED_ABOVE)
        if not probabilities and (low < _ROUNDED_BELOW and high > 0 if single else len(predicted) > 1):
            return False
    require(low <= high, f"the model's {name} is NaN on every row that was tried")
    if single:
        cut = decision_threshold(probabilities)
        require(
            probabilities and low < cut < high,
            f"the model's one {name} is never {'below' if high > cut else 'above'} {cut:g}, whatever its "
            f"weights, so it can predict only one class; {_ADVICE}",
        )
    else:
        always = f"that of class {min(predicted)}" if predicted else "tied"
        fault = f"the model's largest {name} is always {always}, whatever its weights"
        require(len(predicted) > 1, f"{fault}; {_ADVICE}")
    return probabilities


def _variants(network: Network, rng: np.random.Generator) -> Iterator[Network]:
    """The network; then with each small leaf, such as the last bias, far to each side; then with noise."""
    yield network
    leaves, structure = jax.tree.flatten(network.weights)
    smallest = np.argsort([leaf.size for leaf in leaves], kind="stable")[:_SHIFTED_LEAVES]
    for place, shift in itertools.product(smallest, (_SHIFT, -_SHIFT)):
        shifted = [*leaves[:place], _moved(leaves[place], shift), *leaves[place + 1 :]]
        yield network.with_weights(jax.tree.unflatten(structure, shifted))
    for noise in _NOISES * _DRAWS_A_NOISE:
        yield _with_noise(network, noise, rng)


def _with_noise(network: Network, noise: float, rng: np.random.Generator) -> Network:
    def noisy(leaf: jax.Array) -> np.ndarray:
        size = np.abs(widen(np.asarray(leaf))).max(initial=0.0) or 1.0
        return _moved(leaf, noise * size * rng.standard_normal(leaf.shape, np.float32))

    return network.with_weights(jax.tree.map(noisy, network.weights))


def _scaled(network: Network, factor: float) -> Network:
    weights = jax.tree.map(lambda leaf: np.asarray(factor * np.asarray(leaf), leaf.dtype), network.weights)
    return network.with_weights(weights)


def _moved(leaf: jax.Array, by: float | np.ndarray) -> np.ndarray:
    limit = float(jnp.finfo(leaf.dtype).max)
    return np.asarray(np.clip(widen(np.asarray(leaf)) + by, -limit, limit), leaf.dtype)


@jax.jit
def _in_training(network: Network, x: jax.Array, key: jax.Array) -> Array:
    return network.outputs_in_training(x, key)[0]


@jax.jit
def _has_gradient(network: Network, x: jax.Array, key: jax.Array) -> jax.Array:
    outputs, pull_back = jax.vjp(
        lambda weights: _in_training(network.with_weights(weights), x, key).astype(float), network.weights
    )
    gradient = pull_back(jax.random.normal(key, outputs.shape, outputs.dtype))
    return jnp.array([leaf.any() for leaf in jax.tree.leaves(gradient)]).any()
