import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special
from scipy.spatial.distance import cdist

from jalbounds.core.ipm.measures import MMD, LossShape, as_measure

DIVERGENCES = {
    "kl": lambda p, q: special.rel_entr(p, q).sum(),
    "chi-squared": lambda p, q: ((p - q) ** 2 / q).sum(),
    "hellinger": lambda p, q: 1 - np.sqrt(p * q).sum(),
}
LOSS = LossShape(1.0, 3.0, 1.0)


@pytest.mark.parametrize("name", DIVERGENCES)
@pytest.mark.parametrize("spread", [1e-3, 0.1, 0.7])
@pytest.mark.parametrize("risk", [1e-3, 0.6])
def test_a_divergence_is_solved_from_above_and_covers_the_worst_loss(name, spread, risk):
    p = np.full(20, 0.05)
    q = np.float32(special.softmax(spread * np.random.default_rng(0).normal(size=20))).astype(float)
    q, divergence, share = q / q.sum(), DIVERGENCES[name], risk / 3
    shift = float(as_measure(name).shift(None, p, q, LOSS, risk))

    def excess(mean):
        return divergence(np.array([mean, 1 - mean]), np.array([share, 1 - share])) - divergence(p, q)

    exact = 3 * optimize.brentq(excess, share, 1, xtol=1e-14) - risk
    assert exact <= shift <= exact + 3e-5
    assert -optimize.linprog(-p, [q], [risk], bounds=(0, 3)).fun <= risk + shift


@pytest.mark.parametrize("name", DIVERGENCES)
def test_a_divergence_at_its_ends(name):
    p, half = np.full(20, 0.05), np.repeat([0.1, 0.0], 10)
    assert 0 <= as_measure(name).shift(None, p, p, LOSS, 0.6) < 1e-4
    assert as_measure(name).shift(None, p, half, LOSS, 5.0) == 0
    # Half of the pool could have the worst loss unseen.
    assert 1.5 <= as_measure(name).shift(None, p, half, LOSS, 0.0) <= 3


def test_the_mmd_shift_is_attained_by_its_witness():
    rng = np.random.default_rng(0)
    x, p, q = rng.normal(size=(20, 3)), np.full(20, 0.05), rng.dirichlet(np.ones(20))
    kernel = np.exp(-cdist(x, x, "sqeuclidean") / 8)
    witness = 1.5 * kernel @ (p - q) / np.sqrt((p - q) @ kernel @ (p - q))
    shift = MMD(1.5, 2.0).shift(jnp.asarray(x), p, q, LOSS, 0.0)
    assert (p - q) @ witness <= shift <= (p - q) @ witness + 1e-4
    with pytest.raises(ValueError, match="norm"):
        MMD(-1.0).shift(x, p, q, LOSS, 0.0)
