"""Learn from unlabelled rows: rows that a chain of near neighbours joins get similar features."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jalbounds.core.numerics import first_of_equals, matmul, row_hashes, safe_norm, scramble
from jalbounds.core.ordering import largest_products, take_within
from jalbounds.core.pytrees import Array, pytree

_VECTORS, _SPARE_VECTORS = 150, 26
_NEIGHBOURS = 10
# How many vectors, and their weights. The first kind tells near from far, and the second whole clusters.
_KINDS = (_VECTORS, 0.03, 0.75), (26, 1e-4, 1.0)
_MOST_DENSE = 512
_FILTERS, _DEGREE = 2, 8


@pytree
class Graph:
    """The smoothest eigenvectors of the neighbour graph of some rows, which are called anchors."""

    anchors: Array
    real: Array
    """1 for an anchor, and 0 for padding."""
    vectors: Array

    @classmethod
    def fit(cls, anchors: Array, real: Array) -> "Graph":
        # Copies would be each other's only neighbours.
        real, rows = first_of_equals(row_hashes(anchors), ~real) & real, jnp.arange(len(anchors))
        nearest, weights = links(anchors, anchors, real)
        weights = weights * (real[:, None] & (nearest != rows[:, None]))
        return cls(anchors * real[:, None], real.astype(float), _embedding(nearest, weights, real))

    def __call__(self, x: Array) -> tuple[jax.Array, jax.Array]:
        """Each row's features of both kinds: the mean of its nearest anchors', at length 1."""
        nearest, weights = links(x, self.anchors, self.real > 0)
        means = _weighted_sums(nearest, weights, self.vectors)
        return _unit_rows(means[:, :_VECTORS]), _unit_rows(means[:, _VECTORS:])


def links(x: Array, anchors: Array, real: Array) -> tuple[jax.Array, jax.Array]:
    """Each row's nearest `real` anchors, and weights that fall with their distance."""
    anchors, real = jnp.asarray(anchors), jnp.asarray(real)
    halves = jnp.where(real, jnp.sum(anchors**2, axis=1) / 2, jnp.inf)
    nearest = largest_products(x, anchors, -halves, min(_NEIGHBOURS + 1, len(anchors)))
    counts = take_within(real, nearest)
    squares = jnp.sum((x[:, None] - take_within(anchors, nearest)) ** 2, axis=2) * counts
    return nearest, jnp.exp(-3 * squares / (squares.max(axis=1, keepdims=True) + 1e-9)) * counts


def normalised_adjacency(nearest: jax.Array, weights: jax.Array, real: jax.Array) -> Callable[[Array], Array]:
    """The product with `D^-½·W·D^-½` for the symmetric links `W`. Padding gets the least eigenvalue, -1."""
    rows, (sources, strengths, targets) = len(real), _incoming(nearest, weights)
    own = jnp.hstack([nearest, sources[:rows]]), jnp.hstack([weights, strengths[:rows]])
    degrees = own[1].sum(axis=1).at[targets].add(strengths[rows:].sum(axis=1))
    scale = jax.lax.rsqrt(jnp.maximum(degrees, 1e-12))
    own = own[0], own[1] * scale[:, None] * scale[own[0]]
    more = sources[rows:], strengths[rows:] * scale[targets, None] * scale[sources[rows:]]

    def product(vectors: Array) -> Array:
        found = _weighted_sums(*own, vectors) - vectors * ~real[:, None]
        return found.at[targets].add(_weighted_sums(*more, vectors))

    return product


def _incoming(nearest: jax.Array, weights: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The links that come in, in lists as long as those that go out. Gathering beats scattering fivefold.

    Each row has one list, and as many lists again hold what is left over. It returns the sources and the
    weights of all lists, and the row of each further one.
    """
    (rows, each), count = nearest.shape, nearest.size
    keys = jax.lax.sort(nearest.ravel() * count + jnp.arange(count), is_stable=False)
    starts = jnp.searchsorted(keys, jnp.arange(rows + 1) * count)
    more = jnp.cumsum(jnp.maximum(jnp.diff(starts) - 1, 0) // each)
    targets = jnp.minimum(jnp.searchsorted(more, jnp.arange(rows), side="right"), rows - 1)
    turns = 1 + jnp.arange(rows) - jnp.append(0, more)[targets]
    places = jnp.append(starts[:-1], starts[targets] + each * turns)[:, None] + jnp.arange(each)[None, :]
    held = places < jnp.append(starts[1:], starts[targets + 1])[:, None]
    links = keys[jnp.minimum(places, count - 1)] % count
    return links // each, weights.ravel()[links] * held, targets


def leading_subspace(product: Callable[[Array], Array], real: jax.Array) -> jax.Array:
    """An orthonormal basis that holds the eigenvectors with the largest eigenvalues, which are at most 1.

    Chebyshev-filtered subspace iteration: Lanczos would miss repeated eigenvalues, which clusters give.
    """
    size = _VECTORS + _SPARE_VECTORS
    if len(real) <= _MOST_DENSE:
        return jnp.eye(len(real))

    def filtered(basis: jax.Array, _: None) -> tuple[jax.Array, None]:
        # This takes the eigenvalues from -1 to `cut` into [-1, 1], where the polynomial stays small.
        image = product(basis)
        cut = jnp.clip(jnp.sum(basis * image, axis=0)[-_SPARE_VECTORS:].mean(), 0.3, 0.99)

        def recur(_: int, pair: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            return pair[1], 2 * (2 * product(pair[1]) + (1 - cut) * pair[1]) / (1 + cut) - pair[0]

        first = basis, (2 * image + (1 - cut) * basis) / (1 + cut)
        return jnp.linalg.qr(jax.lax.fori_loop(1, _DEGREE, recur, first)[1])[0], None

    # Padding stays out of the basis, unless the real rows are too few to fill it.
    start = scramble(jnp.arange(len(real) * size, dtype=jnp.uint32)).reshape(-1, size) / 2.0**32
    start = (start.astype(float) - 0.5) / len(real)
    return jax.lax.scan(filtered, start * (real | (real.sum() < 2 * size))[:, None], length=_FILTERS)[0]


def _embedding(nearest: jax.Array, weights: jax.Array, real: jax.Array) -> jax.Array:
    """For each anchor, the weighted eigenvectors of both kinds, each kind at length 1."""
    product = normalised_adjacency(nearest, weights, real)
    basis, parts = leading_subspace(product, real), []
    for (count, *_), vectors in zip(
        _KINDS, _weighted_eigenvectors(matmul(basis.T, product(basis))), strict=True
    ):
        part = _unit_rows(matmul(basis, vectors) * real[:, None])
        parts.append(jnp.pad(part, [(0, 0), (0, count - part.shape[1])]))
    return jnp.hstack(parts)


def _spectral_weights(values: jax.Array, count: int, least_gap: float, power: float) -> jax.Array:
    """For falling eigenvalues."""
    return (least_gap + jnp.maximum(1 - values, 0.0)) ** -power * (jnp.arange(len(values)) < count)


def _eigenpairs(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    values, vectors = jnp.linalg.eigh(matrix)
    return values[::-1], vectors[:, ::-1]


@jax.custom_jvp
def _weighted_eigenvectors(matrix: jax.Array) -> list[jax.Array]:
    """`V·g(Λ)` for each of `_KINDS`."""
    values, vectors = _eigenpairs(matrix)
    return [(vectors * _spectral_weights(values, *kind)[None, :])[:, : kind[0]] for kind in _KINDS]


@_weighted_eigenvectors.defjvp
def _weighted_eigenvectors_jvp(point: tuple[jax.Array], move: tuple[jax.Array]) -> tuple[list, list]:
    """Eigenvectors have no derivative where eigenvalues repeat, but the kernel does not see their rotation.

    So this is the derivative of the matrix function `g`, by divided differences, applied to `V`.
    """
    values, vectors = _eigenpairs(*point)
    change, gaps = (
        matmul(vectors.T, matmul(move[0] + move[0].T, vectors)) / 2,
        values[None, :] - values[:, None],
    )
    close, found, moved = jnp.abs(gaps) < 100 * jnp.finfo(gaps.dtype).eps, [], []
    for count, least_gap, power in _KINDS:
        weigh = functools.partial(_spectral_weights, count=count, least_gap=least_gap, power=power)
        g = weigh(values)
        slopes = power * g / (least_gap + jnp.maximum(1 - values, 0.0))
        ratios = jnp.where(close, slopes[:, None], (g[None, :] - g[:, None]) / jnp.where(close, 1.0, gaps))
        found.append((vectors * g[None, :])[:, :count])
        moved.append(matmul(vectors, (ratios * change)[:, :count]))
    return found, moved


def _weighted_sums(nearest: jax.Array, weights: jax.Array, vectors: Array) -> jax.Array:
    # One neighbour at a time fuses into a single pass, with no array of rows by neighbours by vectors.
    terms = (weights[:, at, None] * take_within(vectors, nearest[:, at]) for at in range(nearest.shape[1]))
    return sum(terms, jnp.zeros(()))


def _unit_rows(vectors: jax.Array) -> jax.Array:
    return vectors / jnp.maximum(safe_norm(vectors, axis=1), 1e-12)[:, None]
