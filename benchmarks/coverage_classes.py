"""Coverage of the bounds that hold for a whole class.

In every trial the model is picked to exploit the sample: of a grid of models, the one whose true risk
lies furthest above its loss on the labelled rows.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.coverage_problems import (
    LINE,
    NOISE_SMOOTHNESS,
    ROWS,
    TABLES,
    Case,
    Outcome,
    chance_of_one,
    is_classes,
)
from jalbounds.api.bound import bound, bound_over_radii
from jalbounds.api.envelope import envelope_bound
from jalbounds.core.ipm.measures import MMD
from jalbounds.core.models.catalogue import setting

CLASSIFIER = setting("svm-clipped-hinge", radius=2.0, bias_radius=0.25)
REGRESSOR = setting("linear-l1", radius=0.3, bias_radius=0.05)
DRAWS = 2000


def grid(one: Any) -> dict[str, np.ndarray]:
    w, b = np.meshgrid(np.linspace(0.4, 1, 7), np.linspace(-1, 1, 7))
    return {"w": one.hypothesis.radius * w.reshape(-1, 1), "b": one.hypothesis.bias_radius * b.ravel()}


def grid_losses(one: Any, x: np.ndarray, y: Any) -> np.ndarray:
    """Each grid model's loss on each row, computed apart from the library."""
    models = grid(one)
    scores = models["w"] * x[..., None, :] + models["b"][:, None]
    y = np.broadcast_to(y, x.shape)[..., None, :]
    return np.clip(1 - (2 * y - 1) * scores, 0, 1) if one.n_classes else np.abs(scores - y)


def expected_losses(x: np.ndarray) -> np.ndarray:
    chance = chance_of_one(x)
    return chance * grid_losses(CLASSIFIER, x, 1.0) + (1 - chance) * grid_losses(CLASSIFIER, x, 0.0)


def exploit(one: Any, risks: np.ndarray, seen: np.ndarray) -> tuple[Any, np.ndarray]:
    worst = (risks - seen).argmax(axis=1)
    return {name: values[worst] for name, values in grid(one).items()}, risks[worst]


def outcome(bound_of: Callable[..., Any], truth: np.ndarray, *trials: Any) -> Outcome:
    found = jax.jit(lambda *data: jax.lax.map(lambda trial: bound_of(*trial), data))(*trials)
    return Outcome(
        np.asarray(found.total), truth, float(found.trivial.max()), found.guarantee, np.asarray(found.risk)
    )


def drawn(table: str, trials: int, delta: float, *, skew: float = 0.0, **options: Any) -> Outcome:
    """Draws with replacement from a q that, if skewed, avoids the rows with large losses."""
    x, y = TABLES[table]
    one = CLASSIFIER if is_classes(y) else REGRESSOR
    losses = grid_losses(one, x, y)
    q = np.exp(-skew * losses.mean(0) / losses.mean(0).max())
    counts = np.random.default_rng(0).multinomial(DRAWS, q / q.sum(), size=trials)
    params, truth = exploit(one, losses.mean(1), counts @ losses.T / DRAWS)
    options = {"form": "repaired", "design": "sampled", "delta": delta, "key": jax.random.key(0)} | options
    if options.get("shift") == "mmd":
        # The least norm of a function that takes any grid model's losses on the pool.
        kernel = np.exp(-((x[:, None] - x) ** 2) / (2 * 0.005**2))
        options["shift"] = MMD(np.sqrt(np.sum(losses.T * np.linalg.solve(kernel, losses.T), 0).max()), 0.005)
    function: Any = functools.partial(bound, one)
    if options.pop("learned_radius", False):
        radii = [setting("svm-clipped-hinge", radius=radius, bias_radius=0.25) for radius in (1.0, 1.5, 2.0)]
        function = functools.partial(bound_over_radii, radii)

    def bound_of(params: Any, counts: jax.Array, index: jax.Array) -> Any:
        own = options | {"key": jax.random.fold_in(options["key"], index), "counts": counts}
        return function(params, x[:, None], y, counts > 0, q if skew else None, **own)

    return outcome(bound_of, truth, params, counts, np.arange(trials))


def distinct(table: str, trials: int, delta: float) -> Outcome:
    """A uniform draw without replacement."""
    x, y = TABLES[table]
    one = CLASSIFIER if is_classes(y) else REGRESSOR
    losses = grid_losses(one, x, y)
    masks = np.random.default_rng(0).permuted(np.tile(np.arange(ROWS) < 120, (trials, 1)), axis=1)
    params, truth = exploit(one, losses.mean(1), masks @ losses.T / 120)
    options = {"form": "repaired", "design": "sampled", "delta": delta}
    return outcome(
        lambda params, mask: bound(one, params, x[:, None], y, mask, **options), truth, params, masks
    )


def population(trials: int, delta: float) -> Outcome:
    """A fresh i.i.d. pool in each trial, with its first half labelled."""
    rng = np.random.default_rng(0)
    x = rng.choice(LINE, size=(trials, 1000))
    y, mask = 1.0 * (rng.random(x.shape) < chance_of_one(x)), np.arange(1000) < 500
    seen = np.stack([grid_losses(CLASSIFIER, a[mask], b[mask]).mean(1) for a, b in zip(x, y, strict=True)])
    params, truth = exploit(CLASSIFIER, expected_losses(LINE).mean(1), seen)
    options = {"form": "repaired", "design": "sampled", "delta": delta, "population": True}
    return outcome(
        lambda params, x, y: bound(CLASSIFIER, params, x[:, None], y, mask, **options), truth, params, x, y
    )


def chosen(mask: np.ndarray, smoothness: float, trials: int, delta: float) -> Outcome:
    """Fixed rows, and fresh noisy labels in each trial."""
    x = np.linspace(-1, 1, len(mask))
    y = 1.0 * (np.random.default_rng(0).random((trials, len(x))) < chance_of_one(x))
    seen = (y * mask) @ grid_losses(CLASSIFIER, x, 1.0).T + ((1 - y) * mask) @ grid_losses(
        CLASSIFIER, x, 0.0
    ).T
    params, truth = exploit(CLASSIFIER, expected_losses(x).mean(1), seen / mask.sum())
    options = {"form": "repaired", "design": "chosen", "delta": delta, "label_smoothness": smoothness}
    return outcome(
        lambda params, y: bound(CLASSIFIER, params, x[:, None], y, mask, **options), truth, params, y
    )


def noise_free(
    table: str, smoothness: float, trials: int, delta: float, *, envelope: bool = False
) -> Outcome:
    """Rows are picked by their labels: mostly those on which the model does best."""
    (x, y), rng = TABLES[table], np.random.default_rng(0)
    models = rng.integers(len(grid(REGRESSOR)["b"]), size=trials)
    params = {name: values[models] for name, values in grid(REGRESSOR).items()}
    losses = grid_losses(REGRESSOR, x, y)[models]
    masks = (losses + 0.3 * rng.random(losses.shape)).argsort(axis=1).argsort(axis=1) < 100

    def bound_of(params: Any, mask: jax.Array) -> Any:
        data = (x[:, None], y, mask)
        if envelope:
            return envelope_bound(
                REGRESSOR.score(params, data[0]), *data, label_smoothness=smoothness, y_max=1.0
            )
        return bound(
            REGRESSOR, params, *data, form="repaired", design="noise-free", label_smoothness=smoothness
        )

    return outcome(bound_of, losses.mean(1), params, masks)


def coin_losses(design: str, trials: int, delta: float) -> Outcome:
    """A class of one model whose loss is a fair coin, so that the confidence term alone must cover."""
    one, params = setting("linear-l1", radius=1e-9, bias_radius=0.0), {"w": jnp.zeros(1), "b": 0.0}
    rng, rows = np.random.default_rng(0), 2000
    if design == "chosen":
        y, masks = 1.0 * rng.integers(2, size=(trials, rows)), np.ones((trials, rows), dtype=bool)
    else:
        y = np.tile(np.arange(rows) % 2.0, (trials, 1))
        masks = rng.permuted(np.tile(np.arange(rows) < 100, (trials, 1)), axis=1)
    x, options = np.zeros((rows, 1)), {"form": "repaired", "design": design, "delta": delta}
    return outcome(lambda y, mask: bound(one, params, x, y, mask, **options), np.full(trials, 0.5), y, masks)


def memoriser(trials: int, delta: float) -> Outcome:
    """Each row has a feature of its own, and the model learns its rows by heart. Complexity must cover."""
    one = setting("svm-clipped-hinge", radius=10.0, bias_radius=0.0)
    masks = np.random.default_rng(0).permuted(np.tile(np.arange(ROWS) < 100, (trials, 1)), axis=1)
    x, y, options = np.eye(ROWS), np.ones(ROWS), {"form": "repaired", "design": "sampled", "delta": delta}
    truth = np.full(trials, 1 - 100 / ROWS)
    return outcome(lambda mask: bound(one, {"w": 1.0 * mask, "b": 0.0}, x, y, mask, **options), truth, masks)


def counterexample(form: str, trials: int, delta: float) -> Outcome:
    """Two points 0.01 apart with opposite labels. The draws favour the one that the pool hardly has."""
    x, y = np.array([[0.0]] + [[0.01]] * 99), np.array([1.0] + [0.0] * 99)
    q = np.array([0.99] + [0.01 / 99] * 99)
    counts = np.random.default_rng(0).multinomial(10_000, q, size=trials)
    svm, params = setting("svm-hinge", x_max=0.01), {"w": jnp.zeros(1), "b": 1.0}
    options = {"form": form, "design": "sampled", "delta": delta}
    return outcome(
        lambda counts: bound(svm, params, x, y, counts > 0, q, counts=counts, **options),
        np.full(trials, 1.98),
        counts,
    )


_HARD = ("label noise", "equal rows", "rare large losses")
_THOUSAND = np.arange(1000)

CASES = [
    Case(
        "control: published", "counterexample", functools.partial(counterexample, "published"), must_fail=True
    ),
    Case.of("sampled", "counterexample", counterexample, "repaired"),
    *(Case.of("sampled", f"{table}, skewed q", drawn, table, skew=1.0) for table in _HARD),
    *(Case.of("sampled, distinct rows", table, distinct, table) for table in _HARD),
    Case.of("sampled, distinct rows", "coin-flip losses", coin_losses, "sampled"),
    Case.of("sampled, distinct rows", "memorised rows", memoriser),
    Case.of(
        "sampled, λ", "smooth function, skewed q", drawn, "smooth function", skew=3.0, label_smoothness=1.0
    ),
    *(
        Case.of(f"sampled, {shift}", f"{table}, skewed q", drawn, table, skew=1.0, shift=shift)
        for shift in ("kl", "chi-squared", "hellinger")
        for table in _HARD[1:]
    ),
    Case.of("sampled, MMD", "label noise, skewed q", drawn, "label noise", skew=1.0, shift="mmd"),
    Case.of("sampled, Monte-Carlo", "label noise", drawn, "label noise", complexity="monte-carlo"),
    Case.of("sampled, learned radius", "label noise", drawn, "label noise", learned_radius=True),
    Case.of("sampled, population", "label noise", population),
    Case.of("passive", "label noise", drawn, "label noise", form="passive"),
    Case.of(
        "published, total variation",
        "equal rows, skewed q",
        drawn,
        "equal rows",
        skew=0.3,
        form="published",
        shift="total-variation",
    ),
    Case.of("chosen", "coin-flip losses", coin_losses, "chosen"),
    Case.of("chosen", "label noise, hardest rows left out", chosen, np.abs(_THOUSAND - 500) > 50, math.inf),
    Case.of("chosen, λ", "label noise", chosen, _THOUSAND % 2 == 0, NOISE_SMOOTHNESS),
    Case.of("noise-free", "rare large losses, easy rows picked", noise_free, "rare large losses", math.inf),
    Case.of("noise-free, λ", "smooth function, easy rows picked", noise_free, "smooth function", 1.0),
    Case.of(
        "envelope", "smooth function, easy rows picked", noise_free, "smooth function", 1.0, envelope=True
    ),
]
