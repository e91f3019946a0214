"""The learner on a simulator's runs. Nearly all have three inputs, so that it compiles rarely."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import qmc
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import jalbounds as jb
from jalbounds.core.models.gradients import WithGradients
from jalbounds.core.models.posterior import Covariance
from jalbounds.core.shifts.deviation import DeviationShift
from jalbounds.learning.interpolating import Interpolating
from jalbounds.learning.smooth import Smooth
from jalbounds.learning.user_kernel import as_pytree, user_kernel_for

pytestmark = pytest.mark.filterwarnings("ignore:.*unlike any in the model's table")
X, TEST = qmc.Sobol(3, seed=0).random(64), np.random.default_rng(0).uniform(0.02, 0.98, (300, 3))


def f(x):
    return np.sin(3 * x[:, 0] * x[:, 1]) + np.exp(x[:, 2])


def df(x):
    wave = 3 * np.cos(3 * x[:, 0] * x[:, 1])
    return np.column_stack([wave * x[:, 1], wave * x[:, 0], np.exp(x[:, 2])])


def error(model, x=TEST, truth=None):
    truth = f(TEST) if truth is None else truth
    return np.abs(model.predict(x) - truth).mean() / truth.std()


@pytest.fixture(scope="module")
def model():
    return jb.learn(X, f(X), task="regression")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_exact_labels_are_interpolated_more_closely_than_by_scikit_learns_process(model):
    peer = GaussianProcessRegressor(1.0 * kernels.Matern(np.ones(3), nu=2.5), normalize_y=True).fit(X, f(X))
    assert np.abs(model.predict(X) - f(X)).max() < 2e-4 and model.noise < 1e-3
    assert error(model) < 0.5 * error(peer)


def test_the_standard_deviation_is_neither_too_narrow_nor_too_wide(model):
    ratios = np.abs(model.predict(TEST) - f(TEST)) / model.predict_std(TEST)
    assert np.mean(ratios < 2) > 0.85 and np.median(ratios) > 0.1


def test_too_few_runs_to_know_the_function_do_not_make_the_model_sure():
    """Ten runs of five inputs can be fitted exactly by a sum of warped lines."""
    box, rows = jb.Box(np.zeros(5), np.ones(5)), np.random.default_rng(0).random((300, 5))

    def friedman(x):
        return 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + x[:, 3:] @ [10, 5]

    for seed in range(6):
        x = qmc.Sobol(5, seed=seed).random(16)[:10]
        found = jb.learn(x, friedman(x), within=box)
        assert np.mean(np.abs(found.predict(rows) - friedman(rows)) < 2 * found.predict_std(rows)) > 0.4


@pytest.mark.parametrize("copies", [1, 2])
def test_noisy_labels_keep_the_kernel_for_tables_even_if_rows_are_copied(copies):
    y = f(X) + 0.3 * np.random.default_rng(0).normal(size=len(X))
    assert "interpolating" not in jb.learn(X.repeat(copies, 0), y.repeat(copies), task="regression").params


def test_the_noise_of_a_simulator_is_found():
    y = f(X) + 0.1 * np.random.default_rng(0).normal(size=len(X))
    found = jb.learn(X, y, within=jb.Box(np.zeros(3), np.ones(3)))
    assert 0.06 < found.noise < 0.14 and np.std(found.predict(X) - f(X)) < 0.07


def test_a_few_exact_runs_are_interpolated_though_each_is_repeated():
    x = X[:24].repeat(4, axis=0)
    assert "interpolating" in jb.learn(x, f(x), task="regression").params


def test_a_saved_model_and_one_that_passed_through_jit_predict_the_same(model, tmp_path):
    model.save(tmp_path / "model.npz")
    np.testing.assert_array_equal(jb.load(tmp_path / "model.npz").predict(TEST), model.predict(TEST))
    np.testing.assert_allclose(
        jax.jit(lambda m, x: m.predict(x))(model, TEST), model.predict(TEST), atol=2e-6
    )
    again = jb.learn(X, f(X), task="regression", params=model.params)
    np.testing.assert_allclose(again.predict(TEST), model.predict(TEST), atol=1e-5)


def test_the_surrogates_gradient_is_the_functions(model):
    slope = jax.jit(jax.grad(lambda model, row: model.predict(row[None])[0], argnums=1))(model, TEST[0])
    np.testing.assert_allclose(slope, model.predict_gradient(TEST[:1])[0], atol=1e-4)
    assert np.abs(model.predict_gradient(TEST) - df(TEST)).mean() < 0.01


@pytest.mark.parametrize("change", ["repeated", "last digit", "zero width", "scales", "offset"])
def test_awkward_runs_give_as_accurate_a_model(change, model):
    x, y, test, truth = X, f(X), TEST, f(TEST)
    if change in ("repeated", "last digit"):
        x = np.vstack([X, X if change == "repeated" else np.nextafter(X, 2)])
        y = f(x)
    elif change == "zero width":
        x, test = (np.column_stack([rows, np.full(len(rows), 7.0)]) for rows in (x, test))
    elif change == "scales":
        x, test, y, truth = x * [1e-12, 1, 1e12], test * [1e-12, 1, 1e12], 1e-12 * y, 1e-12 * truth
    else:
        x, test, y, truth = x + 1e6, test + 1e6, y + 1e8, truth + 1e8
    assert error(jb.learn(x, y, task="regression"), test, truth) < 3 * error(model)


def test_a_constant_output_stays_constant_beside_others():
    found = jb.learn(X, np.column_stack([1e12 * f(X), np.full(len(X), 3.0), 1e-12 * X[:, 0] ** 2]))
    predicted, deviations = found.predict(TEST), found.predict_std(TEST)
    assert (
        np.allclose(predicted[:, 1], 3, 1e-12)
        and deviations.shape == (300, 3)
        and np.isfinite(deviations).all()
    )
    assert (
        np.abs(predicted[:, [0, 2]] / [1e12, 1e-12] - np.column_stack([f(TEST), TEST[:, 0] ** 2])).mean()
        < 3e-3
    )


def test_a_field_keeps_its_shape_and_is_accurate(tmp_path):
    u, v = np.meshgrid(np.linspace(0, 1, 8), np.linspace(0, 1, 6))

    def field(x):
        return np.array([np.sin(np.pi * u) * np.exp(-a * v) + b * np.cos(2 * c * u * v) * u for a, b, c in x])

    jb.learn(X, field(X), task="regression").save(tmp_path / "model.npz")
    found = jb.load(tmp_path / "model.npz")
    off, deviations = np.abs(found.predict(TEST) - field(TEST)), found.predict_std(TEST)
    assert off.shape == (300, 6, 8) and off.mean() < 1e-3 and np.mean(off <= 2 * deviations + 1e-7) > 0.85


@pytest.fixture(scope="module")
def without_gradients():
    return error(jb.learn(X[:20], f(X[:20]), within=jb.Box(np.zeros(3), np.ones(3))))


def test_gradients_cut_the_error_whatever_the_units_and_some_may_be_missing(without_gradients, tmp_path):
    x, scale = X[:20], np.array([1e-6, 1, 1e6])
    jb.learn(x * scale, 50 * f(x), gradients=50 * df(x) / scale).save(tmp_path / "model.npz")
    found = jb.load(tmp_path / "model.npz")
    assert error(found, TEST * scale, 50 * f(TEST)) < 0.05 * without_gradients
    np.testing.assert_allclose(found.predict_gradient(x * scale) * scale / 50, df(x), atol=2e-3)
    some = np.where(np.random.default_rng(0).random(x.shape) < 0.5, df(x), np.nan)
    values = np.where(np.arange(20) < 2, np.nan, f(x))
    assert error(jb.learn(x, values, gradients=some)) < 0.3 * without_gradients


def test_gradients_on_a_log_scale_are_those_by_the_inputs_themselves(without_gradients):
    box, x = jb.Box([1, 0, 0], [1e6, 1, 1], log=[0]), X[:20]
    slopes = df(x) / np.column_stack([np.log(1e6) * 1e6 ** x[:, 0], np.ones((20, 2))])
    found = jb.learn(box.from_cube(x), f(x), gradients=slopes, within=box)
    assert error(found, box.from_cube(TEST)) < 0.05 * without_gradients
    np.testing.assert_allclose(found.predict_gradient(box.from_cube(x)) / slopes, 1, atol=0.1)


def test_an_output_uses_its_gradients_though_another_has_none():
    x = X[:20]
    slopes = np.stack([df(x), np.full(x.shape, np.nan)], axis=1)
    predicted = jb.learn(x, np.column_stack([f(x), f(x)]), gradients=slopes).predict(TEST)
    errors = np.abs(predicted - f(TEST)[:, None]).mean(axis=0)
    assert errors[0] < 0.2 * errors[1] < 0.02


def matern(left, right):
    """As a user writes it, with a root whose derivative at 0 is NaN."""
    r = jnp.sqrt(5 * jnp.sum((left[:, None] - right[None]) ** 2, -1))
    return (1 + r + r**2 / 3) * jnp.exp(-r)


def at_prior(name, x):
    inner = (
        Smooth.for_rows(x) if name == "default" else user_kernel_for(as_pytree(matern, 3), x, x[:, 0] > -1)
    )
    kernel = Interpolating.around(inner)
    return kernel.with_params(kernel.params | {"noise": -20.0, "gradient_noise": -20.0})


@pytest.mark.parametrize("name", ["default", "a user's"])
def test_the_posterior_with_gradients_is_the_limit_of_close_pairs(name, float64):
    x, kernel = X[:5], at_prior(name, X)

    @jax.jit
    def posterior(sites, targets):
        known = Covariance.given(kernel, sites, np.ones(20, bool))
        return kernel(TEST, sites) @ known.solve(targets), known.variance(TEST) ** 0.5

    exact = posterior(WithGradients(x, x, kernel.spans), np.append(f(x), df(x) * np.asarray(kernel.spans)))
    gaps = []
    for step in (1e-2, 1e-3):
        pairs = np.vstack([x, *(x + step * np.eye(3)[:, None])])
        gaps.append(
            [np.abs(one - other).max() for one, other in zip(exact, posterior(pairs, f(pairs)), strict=True)]
        )
    assert max(gaps[1]) < 0.01 and (np.divide(*gaps) > 5).all()


def test_a_users_kernel_takes_gradients():
    x = X[:20]
    assert error(jb.learn(x, f(x), gradients=df(x), kernel=matern)) < 0.03


@pytest.mark.parametrize("seed", range(3))
def test_the_error_of_a_function_of_known_norm_is_within_the_bound_and_can_reach_it(seed, float64):
    rng, kernel = np.random.default_rng(seed), at_prior("default", X)
    old, new, centres, weights = X[:8], rng.random((4, 3)), rng.random((30, 3)), rng.normal(size=30)
    runs, matrix = np.vstack([old, new]), jax.jit(kernel.__call__)
    solved = np.linalg.solve(matrix(runs, runs), matrix(runs, TEST))
    off = np.abs(weights @ (matrix(centres, TEST) - matrix(centres, runs) @ solved))

    @jax.jit
    def shift(p):
        known = Covariance.given(kernel, old, np.ones(8, bool))
        return DeviationShift.of(known, TEST, p)(new, np.ones(4, bool))

    norm = np.sqrt(weights @ matrix(centres, centres) @ weights)
    assert 0.02 < off.mean() / (norm * shift(np.full(300, 1 / 300))) <= 1
    # The worst function for one point is what the runs leave of the kernel at that point.
    centres, weights = np.vstack([TEST[:1], runs]), np.append(1, -solved[:, 0])
    norm = np.sqrt(weights @ matrix(centres, centres) @ weights)
    np.testing.assert_allclose(weights @ matrix(centres, TEST[:1]), norm * shift(np.eye(300)[0]), rtol=1e-5)


@pytest.mark.parametrize(
    ("y", "options", "cause"),
    [
        (f(X), {"gradients": df(X).T}, r"one entry for each input, \(64, 3\), but have the shape \(3, 64\)"),
        (X, {"gradients": df(X)}, r"\(64, 3, 3\)"),
        (np.where(X > 0.99, np.nan, X), {}, "partly NaN in row"),
        (f(X) > 2, {"gradients": df(X), "task": "classification"}, "not with classes"),
        (f(X), {"within": jb.Box([0, 0], [1, 1])}, r"shape \(runs, 2\)"),
    ],
)
def test_bad_runs_name_the_cause(y, options, cause):
    with pytest.raises(ValueError, match=cause):
        jb.learn(X, y, **options)


def test_too_many_observations_are_refused():
    x = np.random.default_rng(0).random((1100, 3))
    with pytest.raises(ValueError, match="4,400 observations, but at most 4,096"):
        jb.learn(x, f(x), gradients=df(x))


@pytest.mark.parametrize("rows", [192, 150], ids=["in tiles", "in blocks of rows"])
def test_a_large_gram_matrix_and_its_gradient_are_those_of_single_pairs(rows, float64):
    rng = np.random.default_rng(0)
    x, weights = jnp.asarray(rng.random((rows, 12))), rng.normal(size=(rows, rows))
    kernel = Smooth.for_rows(x)
    params = jax.tree.map(lambda zero: 0.3 * rng.normal(size=zero.shape), kernel.params)

    def by_pairs(kernel, x):
        return jax.vmap(jax.vmap(kernel.pair, (None, 0)), (0, None))(x, x)

    def with_gradient(gram):
        def total(params, x):
            values = gram(kernel.with_params(params), x)
            return jnp.sum(values * weights), values

        return jax.tree.leaves(jax.jit(jax.grad(total, (0, 1), has_aux=True))(params, x))

    for found, expected in zip(with_gradient(lambda k, x: k(x, x)), with_gradient(by_pairs), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9)
