import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize, special, stats

import jalbounds as jb

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
CHANCES, GUESSES = RNG.uniform(0.06, 1, 500), RNG.uniform(0, 0.5, 500)
ASKED, LOSSES = RNG.random(500) < CHANCES, RNG.random(500) ** 3
BET = 0.05


def test_without_guesses_the_terms_are_the_plain_formula():
    unread = np.where(ASKED, LOSSES, np.nan)
    b = jb.weighted_pac_bayes(unread, CHANCES, ASKED, BET, kl=2.0, design="coins", delta=0.1)
    loss, a, stake = LOSSES[ASKED], CHANCES[ASKED], 500 * BET
    shift = np.sum(loss * (-np.log(1 - BET / a) - BET / a)) / stake
    wanted = [np.sum(loss / a) / 500, shift, 2 / stake, np.log(10) / stake]
    np.testing.assert_allclose([b.risk, b.shift, b.complexity, b.confidence], wanted, rtol=2e-4)
    assert b.total >= sum(wanted) and b.guarantee == "certified" and "population" in b.subject


@pytest.mark.parametrize("seed", range(3))
def test_by_enumeration_the_capital_has_a_mean_of_at_most_one(seed):
    """Two rows of three possible kinds, with every label and coin. Markov's inequality does the rest."""
    rng = np.random.default_rng(seed)
    chances, guesses, rates, bet, centre = (
        rng.uniform(0.11, 1, 3),
        rng.random(3),
        rng.random(3),
        0.1,
        rng.random(),
    )
    cases = np.array(list(itertools.product(itertools.product(range(3), (0, 1), (0, 1)), repeat=2)))
    kinds, wrong, coins = cases.transpose(2, 0, 1)
    chance = stats.bernoulli.pmf(wrong, rates[kinds]) * stats.bernoulli.pmf(coins, chances[kinds]) / 3

    def total(wrong, a, coins, g):
        return jb.weighted_pac_bayes(wrong, a, coins, bet, log_ratio=0.0, guesses=g, centre=centre).total

    totals = jax.vmap(total)(1.0 * wrong, chances[kinds], coins > 0, guesses[kinds])
    capital = np.exp(2 * bet * (rates.mean() - np.asarray(totals, float))) / 0.05
    assert 0.98 < chance.prod(1) @ capital <= 1


def test_sampled_losses_pay_chernoffs_price_with_half_of_delta():
    def total(losses, **options):
        return float(jb.weighted_pac_bayes(losses, CHANCES, ASKED, BET, kl=1.0, **options).total)

    none, every, seen = (total(losses, delta=0.025) for losses in (np.zeros(500), np.ones(500), LOSSES))
    share = (seen - none) / (every - none)
    upper = optimize.brentq(
        lambda p: special.rel_entr([share, 1 - share], [p, 1 - p]).sum() - np.log(40) / 50, share, 1 - 1e-9
    )
    assert total(LOSSES, posterior_draws=50) == pytest.approx(none + upper * (every - none), rel=1e-4)


def test_a_stopped_pass_is_the_shorter_pass_and_soft_coins_prove_nothing():
    def bound(rows=slice(None), asked=ASKED, **options):
        given = LOSSES[rows], CHANCES[rows], asked[rows], BET
        return jb.weighted_pac_bayes(*given, log_ratio=-0.2, guesses=GUESSES[rows], **options)

    stopped = bound(counts=np.arange(500) < 300, design="coins")
    assert stopped.total == pytest.approx(float(bound(slice(300)).total), rel=1e-5)
    unproved = bound(), bound(asked=CHANCES, design="coins"), bound(counts=np.full(500, 2), design="coins")
    assert [b.guarantee for b in (stopped, *unproved)] == ["certified"] + 3 * ["indicative"]


def test_luck_never_gives_a_negative_risk_or_total():
    everyone = np.ones(500, bool)
    b = jb.weighted_pac_bayes(np.zeros(500), np.full(500, 0.1), everyone, BET, log_ratio=0.0, guesses=0.5)
    assert b.risk == 0 and b.total >= 0


def test_the_log_ratio_is_that_of_the_two_densities():
    prior = jb.GaussianPrior({"w": jnp.ones((2, 3)), "b": [0.5]}, {"w": 0.1, "b": [2.0]})
    offset = optax.tree.random_like(KEY, prior.no_offset)
    params, log_ratio = prior.draw(jax.random.key(1), offset)
    parts = zip(*map(jax.tree.leaves, (params, prior.mean, prior.scale, offset)), strict=True)
    wanted = sum(
        np.sum(stats.norm.logpdf(w, m + s * u, s) - stats.norm.logpdf(w, m, s)) for w, m, s, u in parts
    )
    assert log_ratio == pytest.approx(wanted, abs=1e-4)


ROWS = jax.random.normal(KEY, (400, 2, 2))
LINEAR = jb.Model(lambda key, features: jnp.zeros(features), lambda w, x: x.reshape(len(x), -1) @ w)


def expected_bound(params, rule, key, rows=ROWS):
    """Rows are hard where their first value is large. `params` lower every loss, at a price."""
    losses, a = jax.nn.sigmoid(3 * rows[:, 0, 0] - 4 - params), rule(rows)
    return jb.weighted_pac_bayes(
        losses, a, a, rule.bet, kl=params**2 / 2, counts=jnp.full(len(a), 4000 / len(a))
    )


def test_a_rules_gradient_agrees_with_finite_differences(float64):
    query = jb.RowChances(LINEAR, ROWS.astype(float), 0.2)

    @jax.jit
    def total(numbers):
        return expected_bound(numbers[0], query({"model": numbers[1:5], "bet": numbers[5]}), KEY).total

    at = np.array([0.3, 0.5, -0.2, 0.1, 0.4, -0.5])
    wanted = [(total(at + 1e-5 * unit) - total(at - 1e-5 * unit)) / 2e-5 for unit in np.eye(6)]
    np.testing.assert_allclose(jax.grad(total)(at), wanted, rtol=1e-4, atol=1e-9)


def test_one_step_on_minibatches_trains_the_posterior_and_a_rule_that_serves_new_rows():
    query, adam = jb.RowChances(LINEAR, ROWS, 0.2), optax.adam(0.05)

    def update(state, batch):
        return jb.step(KEY, state, expected_bound, query, adam, batch=batch)

    start = jb.init(KEY, 0.0, query, adam)
    state, _ = jax.lax.scan(update, start, jnp.tile(ROWS.reshape(4, 100, 2, 2), (25, 1, 1, 1)))
    new, rule = jax.random.normal(jax.random.key(1), (4000, 2, 2)), query(state.logits)
    learned, uniform = (expected_bound(state.params, one, KEY, new) for one in (rule, query(start.logits)))
    assert state.params > 1 and learned.total - learned.risk < 0.9 * (uniform.total - uniform.risk)
    assert rule(new).mean() == pytest.approx(0.2, abs=0.02) and rule(1e6 * new).min() > rule.bet
    assert (query.round(KEY, state.logits) >= 0).sum() == pytest.approx(80, abs=25)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"bet": 0.5}, "every chance must exceed the bet"),
        ({"losses": 2 * ASKED}, "losses must lie between 0 and 1"),
        ({"losses": LOSSES[1:]}, "losses must have shape"),
        ({"guesses": -0.1}, "guesses must lie between"),
        ({"log_ratio": 0.0}, "pass kl, for a posterior's mean, or log_ratio"),
        ({"kl": None, "log_ratio": np.nan}, "log_ratio must be finite"),
        ({"kl": None, "log_ratio": 0.0, "posterior_draws": 5}, "posterior_draws goes with kl"),
        ({"centre": CHANCES}, "centre must be one number"),
        ({"bet": 0.9 * CHANCES}, "bet must be one number"),
        ({"counts": np.arange(len(LOSSES)) != 1}, "counts must mark the first rows"),
        ({"design": "sampled"}, "unknown design"),
    ],
)
def test_bad_input_names_its_cause(change, cause):
    with pytest.raises(ValueError, match=cause):
        jb.weighted_pac_bayes(
            **{"losses": LOSSES, "chances": CHANCES, "asked": ASKED, "bet": BET, "kl": 1} | change
        )


def test_a_traced_bet_above_a_chance_gives_nan():
    assert np.isnan(jax.jit(lambda bet: jb.weighted_pac_bayes(LOSSES, CHANCES, ASKED, bet, kl=0).total)(0.07))
