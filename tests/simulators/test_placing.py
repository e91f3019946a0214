"""`select(within=box)`."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist, pdist
from scipy.stats import qmc

import jalbounds as jb
from jalbounds.api.learner.placing import place_runs

BOX, X = jb.Box(np.zeros(3), np.ones(3)), qmc.Sobol(3, seed=0).random(32)
NONE = np.zeros(32, bool)


def f(x):
    return np.sin(5 * x[:, 0] * x[:, 1]) + x[:, 2] ** 2


def test_a_cold_start_covers_the_box_better_than_random_points():
    found, rng = jb.select(None, None, 12, within=BOX), np.random.default_rng(0)
    rows = rng.random((2000, 3))
    random = [cdist(rows, rng.random((12, 3))).min(axis=1).mean() for _ in range(30)]
    assert cdist(rows, found.points).min(axis=1).mean() < min(random) and found.design == "chosen"


def test_the_gradient_leaves_less_deviation_than_greedy_picks_on_points_that_neither_saw():
    model, rows = jb.learn(X, f(X), within=BOX), np.random.default_rng(0).random((1000, 3))

    def left(points):
        x = np.vstack([X, points])
        again = jb.learn(x, model.predict(x), within=BOX, params=model.params)
        return again.predict_std(rows).mean() / again.machine.likelihood.calibration.item()

    greedy, moved = (place_runs(model, 16, 0, X, NONE, NONE, steps)[0] for steps in (0, 40))
    assert left(moved) < 0.97 * left(greedy) < 0.97 * left(rows[:16])


def test_scores_add_up_to_the_fall_of_the_shift():
    found = jb.select(X, f(X), 10, within=BOX)
    assert (
        found.points.shape == (10, 3) and (found.scores > 0).all() and found.after.guarantee == "indicative"
    )
    np.testing.assert_allclose(found.after.shift / found.before.shift, 1 - found.scores.sum(), rtol=1e-4)


def test_it_works_under_jit_and_vmap_with_failed_runs_and_bad_input():
    y = np.where(X[:, 0] > 0.9, np.nan, f(X))
    x = jnp.stack([X, X]).at[1, 0, 0].set(jnp.inf)
    found = jax.jit(jax.vmap(lambda x, y, seed: jb.select(x, y, 4, within=BOX, seed=seed)))(
        x, jnp.stack([y, y]), jnp.array([3, 3])
    )
    own = jb.select(X, y, 4, within=BOX, seed=3)
    np.testing.assert_allclose(found.points[0], own.points, atol=0.03)
    assert np.isnan(found.points[1]).all()


def test_log_scales_whole_numbers_fixed_inputs_and_names():
    box = jb.Box([1e-9, 1, 5], [1e3, 6, 5], names=["a", "b", "c"], log="a", whole="b")
    x = jb.select(None, None, 12, within=box).points
    y = np.sin(np.log(x[:, 0]) / 5) * x[:, 1]
    points = jb.select(pd.DataFrame(x[:, ::-1], columns=["c", "b", "a"]), y, 8, within=box).points
    np.testing.assert_array_equal(points, jb.select(x, y, 8, within=box).points)
    a, b, c = np.vstack([x, points]).T
    assert 5 <= np.sum(a < 1e-3) <= 15 and a.min() >= 1e-9 and set(b) <= set(range(1, 7)) and (c == 5).all()


def test_a_region_where_runs_fail_is_asked_for_less_than_its_share():
    x = X
    for seed in range(3):
        x = np.vstack(
            [x, jb.select(x, np.where(x[:, 0] > 0.7, np.nan, f(x)), 12, within=BOX, seed=seed).points]
        )
    assert np.mean(x[32:, 0] > 0.7) < 0.2 and pdist(x).min() > 0.02


def test_a_batch_keeps_away_from_runs_that_are_still_running():
    first = jb.select(X, f(X), 8, within=BOX).points
    assert cdist(first, jb.select(X, f(X), 8, within=BOX, running=first).points).min() > 0.05


def test_several_outputs_pick_rows_of_a_pool():
    pool = np.vstack([X, X + 1e-4, np.random.default_rng(0).random((64, 3))])
    y = np.where(np.arange(128)[:, None] < 32, np.column_stack([f(pool), pool[:, 0], pool[:, 1]]), np.nan)
    assert jb.select(pool, y, 6).indices.min() >= 64


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"within": BOX, "costs": np.ones(32)}, "costs does not go with a box"),
        ({"within": BOX, "task": "classification"}, "does not go with a box"),
        ({"within": ([0] * 3, [1] * 3)}, "must be a jalbounds.Box"),
        ({"running": X}, "running goes with a box"),
    ],
)
def test_options_that_do_not_go_together_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        jb.select(X, f(X), 4, **options)
