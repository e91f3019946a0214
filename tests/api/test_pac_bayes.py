import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy import optimize, special

from jalbounds.api.pac_bayes import adaptive_pac_bayes, majority_vote, pac_bayes
from jalbounds.certify.certificate import Bound
from jalbounds.core.models.gibbs import gaussian_kl, gibbs_losses


def exact(risk, kl, m, delta=0.05):
    def excess(p):
        divergence = special.rel_entr(risk, p) + special.rel_entr(1 - risk, 1 - p)
        return divergence - (kl + np.log(2 * np.sqrt(m) / delta)) / m

    return 1.0 if excess(1 - 1e-15) < 0 else optimize.brentq(excess, max(risk, 1e-300), 1 - 1e-15, xtol=1e-15)


def test_float32_errs_upwards_and_by_little():
    grid = np.meshgrid([0, 1e-4, 0.03, 0.5, 0.97], [0, 3, 500], [1, 300, 1e7])
    risk, kl, m = (np.float32(axis.ravel()) for axis in grid)
    found = np.asarray(jax.jit(jax.vmap(lambda *terms: pac_bayes(*terms).total))(risk, kl, m))
    truth = np.array([exact(*map(float, case)) for case in zip(risk, kl, m, strict=True)])
    assert (found >= np.minimum(truth, 1 - 1e-7)).all()
    np.testing.assert_allclose(found, truth, atol=5e-6)


def test_gradients_agree_with_finite_differences(float64):
    @jax.jit
    def totals(risk, kl):
        return pac_bayes(risk, kl, 300).total, adaptive_pac_bayes(risk, kl, 300, max_weight=2.0).total

    check_grads(totals, (0.1, 4.0), order=1, eps=1e-5, rtol=1e-6)


def test_gradients_are_finite_at_the_ends():
    slopes = jax.jit(jax.vmap(jax.grad(lambda risk, kl: pac_bayes(risk, kl, 50).total, argnums=(0, 1))))
    assert np.isfinite(slopes(jnp.array([0.0, 1.0, 0.5]), jnp.array([0.0, 0.0, 1e6]))).all()


def test_the_adaptive_form_is_its_formula():
    b = adaptive_pac_bayes(0.3, 5.0, 200, max_weight=3.0, eta=0.5, max_loss=2.0, delta=0.1)
    assert b.total == pytest.approx((0.15 + 6 * (5 + np.log(10)) / 200) / (1 - np.exp(-0.5)), rel=1e-5)


def test_only_a_covered_design_is_certified():
    designs = [None, "sampled", "chosen", "adaptive"]
    assert [pac_bayes(0.1, 1.0, 9, design=d).guarantee == "certified" for d in designs] == [0, 1, 0, 0]
    adaptive = [adaptive_pac_bayes(0.1, 1.0, 9, max_weight=2.0, design=d) for d in designs]
    assert [b.guarantee == "certified" for b in adaptive] == [0, 1, 0, 1]


def test_bad_input_raises_or_gives_nan_when_traced():
    for risk, kl, m in [(1.5, 1.0, 9), (0.1, -1.0, 9), (0.1, 1.0, 0), (np.nan, 1.0, 9)]:
        with pytest.raises(ValueError, match="must"):
            pac_bayes(risk, kl, m)
        assert np.isnan(jax.jit(pac_bayes)(risk, kl, float(m)).total)
    with pytest.raises(ValueError, match="at least 1"):
        adaptive_pac_bayes(0.1, 1.0, 9, max_weight=0.5)


@pytest.mark.parametrize("classes", [None, 2, 4])
def test_gibbs_losses_against_drawn_models(classes):
    rng = np.random.default_rng(0)
    shape = () if classes is None else (classes,)
    x, y = rng.normal(size=(12, 3)), rng.integers(classes or 2, size=12)
    weights, bias = 2 * rng.normal(size=(3, *shape)), rng.normal(size=shape)
    scores = np.einsum("nd,sd...->sn...", x, weights + rng.normal(size=(40_000, 3, *shape)))
    scores += bias + rng.normal(size=(40_000, 1, *shape))
    errors = (((scores > 0) if classes is None else scores.argmax(-1)) != y).mean(axis=0)
    losses = gibbs_losses(weights, x, y, bias=bias)
    assert (losses >= errors - 0.01).all()
    if classes != 4:
        np.testing.assert_allclose(losses, errors, atol=0.01)


def test_a_row_at_the_origin_counts_as_an_error_and_has_a_finite_gradient():
    value, slope = jax.value_and_grad(lambda w: gibbs_losses(w, jnp.zeros((1, 2)), jnp.ones(1))[0])(
        jnp.ones(2)
    )
    assert value == 1
    assert np.isfinite(slope).all()


def test_gaussian_kl_measures_from_the_prior():
    assert gaussian_kl({"w": jnp.array([4.0, 5.0])}, {"w": jnp.ones(2)}) == 12.5


@pytest.mark.parametrize("total", [0.2, 0.3, 0.45])
def test_the_vote_bound_solves_its_linear_programme(total):
    dissent = np.random.default_rng(0).beta(1, 3, size=40) / 2
    worst = optimize.linprog(-np.ones(40), [1 - 2 * dissent], [40 * total - dissent.sum()], bounds=(0, 1))
    vote = majority_vote(Bound(risk=total, shift=0.0, complexity=0.0, confidence=0.0), dissent)
    assert vote.total == pytest.approx(max(total, -worst.fun / 40), abs=1e-4)
    assert vote.vacuous == (vote.total >= 0.5)
    assert "vote" in vote.subject


def adaptive(risk, kl, m, **options):
    return adaptive_pac_bayes(risk, kl, m, **{"max_weight": 2.0, "eta": 0.1, **options})


@pytest.mark.parametrize("form", [pac_bayes, adaptive])
def test_the_premises_say_whether_the_risk_is_exact(form):
    plain = form(0.1, 1.0, 300, design="sampled")
    for result in (plain, majority_vote(plain)):
        assert any("exact mean over the posterior" in text for text in result.assumptions)
    vote = majority_vote(form(0.1, 1.0, 300, design="sampled", posterior_draws=100), [0.1, 0.2])
    assert not any("exact mean" in text for text in vote.assumptions)
    assert vote.guarantee == "certified" and vote.spent == {"posterior": 0.025, "sample": 0.025}
    for draws in (0, 2.5, np.inf, np.nan):
        with pytest.raises(ValueError, match="posterior_draws"):
            form(0.1, 1.0, 300, posterior_draws=draws)
        assert np.isnan(jax.jit(lambda draws: form(0.1, 1.0, 300, posterior_draws=draws).total)(draws))


def test_a_sampled_risk_is_first_raised_by_chernoffs_bound():
    def raised(share):
        def excess(p):
            return special.rel_entr(share, p) + special.rel_entr(1 - share, 1 - p) - np.log(40) / 50

        return optimize.brentq(excess, share, 1 - 1e-12)

    found = pac_bayes(0.3, 5.0, 200, max_loss=3.0, posterior_draws=50)
    assert found.total == pytest.approx(3 * exact(raised(0.1), 5.0, 200, 0.025), rel=1e-4)
    assert found.risk == pytest.approx(0.3)
    wanted = (0.1 * 6 * raised(0.05) + 6 * (5 + np.log(40)) / 200) / (1 - np.exp(-0.1))
    assert adaptive(0.3, 5.0, 200, max_loss=3.0, posterior_draws=50).total == pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize("form", [pac_bayes, adaptive])
def test_a_declared_sampled_risk_covers_and_an_undeclared_one_is_caught(form):
    # The posterior is the prior: with chance 0.3 a model that errs on 90% of the rows, else on 10%.
    rng, m, draws, runs = np.random.default_rng(0), 20_000, 10, 4000
    on_the_rows = rng.binomial(m, [0.1, 0.9], (runs, 2)) / m
    bad = rng.binomial(draws, 0.3, runs) / draws
    risks = (1 - bad) * on_the_rows[:, 0] + bad * on_the_rows[:, 1]

    def failures(**options):
        return np.mean(jax.vmap(lambda risk: form(risk, 0.0, m, **options).total)(risks) < 0.34)

    assert failures() > 0.3
    assert failures(posterior_draws=draws) <= 0.05


@pytest.mark.parametrize("form", [pac_bayes, adaptive])
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["concrete", "traced"])
def test_rounding_past_an_end_of_a_range_counts_as_that_end(form, wrap):
    terms = wrap(jax.value_and_grad(lambda risk, kl: form(risk, kl, 300).total, (0, 1)))
    total = wrap(lambda risk, kl: form(risk, kl, 300).total)
    for rounded, end in [((0.1, -1e-7), (0.1, 0.0)), ((0.1, -1e-4), (0.1, 0.0)), ((-1e-8, 1.0), (0.0, 1.0))]:
        assert total(*rounded) == total(*end)
        assert terms(*rounded) == terms(*end)
    with pytest.raises(ValueError, match="kl must be finite and at least 0"):
        form(0.1, -0.01, 300)


def test_the_shift_the_weight_and_the_dissent_may_be_off_by_rounding_too():
    plain = pac_bayes(0.1, 1.0, 300)
    assert pac_bayes(0.1, 1.0, 300, shift=-1e-8).total == plain.total
    assert adaptive(0.1, 1.0, 300, max_weight=1 - 1e-7).total == adaptive(0.1, 1.0, 300, max_weight=1.0).total
    assert majority_vote(plain, [-1e-8, 0.5 + 1e-7]).total == majority_vote(plain, [0.0, 0.5]).total
    with pytest.raises(ValueError, match=r"dissent must lie between 0 and 0\.5, got 0\.51"):
        majority_vote(plain, [0.0, 0.51])


def test_dissent_may_be_a_list_of_traced_numbers():
    b = Bound(risk=0.05, shift=0.0, complexity=0.03, confidence=0.02, trivial=1.0)
    traced = jax.jit(lambda f: majority_vote(b, [f, f]).total)(0.01)
    assert traced == pytest.approx(float(majority_vote(b, [0.01, 0.01]).total), rel=1e-5)
