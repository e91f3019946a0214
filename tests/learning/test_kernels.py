"""A user's own kernel."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, ExpSineSquared

import jalbounds as jb
from tests.learning.test_transformations import assert_slopes

X, FAR = np.linspace(0, 4, 50)[:, None], np.linspace(6, 8, 20)[:, None]
KNOWN = np.arange(50) % 2 == 0
Y = np.where(KNOWN, np.sin(2 * np.pi * X[:, 0]) + np.random.default_rng(0).normal(size=50) / 20, np.nan)


@jb.pytree
class Periodic:
    width: float
    period: float = jb.static(default=1.0)

    def __call__(self, x, z):
        return jnp.exp(-2 * (jnp.sin(jnp.pi * (x - z.T) / self.period) / self.width) ** 2)


def test_the_posterior_with_a_users_kernel_is_scikit_learns():
    model = jb.learn(X, Y, kernel=Periodic(0.3))
    amplitude = np.exp(model.params["amplitude"])
    noise = 0.05 * np.exp(model.params["noise"]) + 1e-4 * amplitude
    kernel = ConstantKernel(amplitude) * ExpSineSquared(float(model.kernel.width), 1.0)
    peer = GaussianProcessRegressor(kernel, alpha=noise, optimizer=None, normalize_y=True).fit(
        X[KNOWN], Y[KNOWN]
    )
    np.testing.assert_allclose(model.predict(FAR, allow_mismatch=True), peer.predict(FAR), atol=2e-3)
    assert model.kernel.width > 0.6 and np.abs(peer.predict(FAR) - np.sin(2 * np.pi * FAR[:, 0])).max() < 0.1


def test_it_picks_with_a_users_kernel():
    phases = X[jb.select(X, np.where(X[:, 0] % 1 < 0.4, Y, np.nan), 2, kernel=Periodic(0.5)).indices, 0] % 1
    assert (phases > 0.45).all()


def test_the_gradient_in_a_kernels_parameter(float64):
    assert_slopes(lambda width: jb.learn(X, Y, kernel=Periodic(width)).predict(X[1:2])[0], 0.7)


def test_a_plain_function_is_a_kernel_that_cannot_be_saved(tmp_path):
    model = jb.learn(X, np.where(KNOWN, X[:, 0] > 2, None), kernel=lambda x, z: 1 + x @ z.T)
    assert model.predict([[0.5], [3.5]]).tolist() == [False, True]
    with pytest.raises(ValueError, match="holds no code"):
        model.save(tmp_path / "model.npz")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"kernel": "rbf"}, "must be a function"),
        ({"kernel": lambda x, z: jnp.sum(x) * jnp.sum(z)}, "each pair of rows"),
        ({"params": {"weights": np.zeros(9), "scales": np.zeros(2)}}, "shapes"),
        ({"params": {"weights": np.zeros(9)}}, "shapes"),
    ],
)
def test_bad_input_names_its_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        jax.block_until_ready(jb.learn(X, Y, **options))
