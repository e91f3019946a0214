import math

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import ot
import pytest
from jax.test_util import check_grads
from scipy.spatial.distance import cdist

from jalbounds.api.bound import bound, bound_over_radii
from jalbounds.core.ipm.measures import MMD
from jalbounds.core.models.catalogue import SETTINGS, setting
from jalbounds.core.models.hypothesis import Model
from jalbounds.core.models.losses import Hinge
from jalbounds.core.models.setting import Setting

ROWS, LABELS = 40, 12
KEY = jax.random.key(0)
X = np.random.default_rng(0).uniform(-1, 1, size=(ROWS, 2)).astype(np.float32)
LABELLED = np.arange(ROWS) >= ROWS - LABELS
TRUTH = 1.0 * (X[:, 0] > 0)
Y = np.where(LABELLED, TRUTH, np.nan)
SVM = setting("svm-hinge", radius=2.0, x_max=1.5)
PARAMS = {"w": jnp.array([0.9, -0.3]), "b": jnp.array(0.1)}
DATA = (SVM, PARAMS, X, Y, LABELLED)
LOSSES = np.maximum(0, 1 - (2 * TRUTH - 1) * (X @ np.array([0.9, -0.3]) + 0.1))
K, OWN_SLOPE = 5.0, math.hypot(0.9, 0.3)
OWN_SCORE = 1.5 * OWN_SLOPE + 0.1
Q = np.random.default_rng(1).dirichlet(np.full(ROWS, 3.0))
COUNTS = LABELLED * (1 + np.arange(ROWS) % 3)
UNIFORM = np.full(ROWS, 1 / ROWS)


def terms(b):
    return np.array([b.risk, b.shift, b.complexity, b.confidence])


def twice_jensen(v):
    return min(K, 2 * (2 * np.sqrt(v**2 @ (X**2).sum(1)) + np.linalg.norm(v)))


def repaired_costs(smoothness):
    gap = min(2 * OWN_SCORE, 1 + OWN_SCORE)
    return np.minimum(1 + OWN_SCORE, (OWN_SLOPE + gap * smoothness) * cdist(X, X))


def test_the_default_is_the_papers_theorem_2():
    b, v = bound(*DATA), LABELLED / LABELS
    w1 = ot.emd2(UNIFORM, v, cdist(X, X))
    assert 2 * w1 <= b.shift <= 2.021 * w1
    expected = [v @ LOSSES, twice_jensen(v), 4 * K * math.sqrt(2 * math.log(80) / LABELS)]
    np.testing.assert_allclose(terms(b)[[0, 2, 3]], expected, rtol=1e-5)
    assert b.total == pytest.approx(terms(b).sum())
    assert (b.guarantee, bool(b.vacuous)) == ("indicative", True)
    np.testing.assert_allclose(terms(bound(*DATA, form="passive")), terms(b) * [1, 0, 1, 1])


@pytest.mark.parametrize("name", SETTINGS[:6])
def test_every_setting_gives_bounds_above_its_risk(name):
    one = setting(name, x_max=1.5)
    params = one.init(KEY, 2)
    risk = one.losses(params, X, TRUTH).mean()
    for options in ({}, {"form": "repaired", "design": "noise-free"}):
        assert risk <= bound(one, params, X, Y, LABELLED, **options).total < np.inf


def test_the_published_form_fails_on_the_counterexample_and_the_repaired_form_holds():
    x, y = np.array([[0.0]] + [[0.01]] * 99), np.array([1.0] + [0.0] * 99)
    q = np.array([0.99] + [0.01 / 99] * 99)
    counts = np.random.default_rng(0).multinomial(10_000, q)
    svm, params = setting("svm-hinge", x_max=0.01), {"w": jnp.zeros(1), "b": 1.0}
    request = (svm, params, x, y, counts > 0, q)
    risk = float(svm.losses(params, x, y).mean())
    published = bound(*request, counts=counts, design="sampled")
    assert risk == pytest.approx(1.98)
    assert published.total < 0.31
    assert published.guarantee == "indicative"
    for smoothness, word in ((math.inf, "certified"), (100.0, "conditional")):
        b = bound(*request, counts=counts, design="sampled", form="repaired", label_smoothness=smoothness)
        assert risk <= b.total < 2.05
        assert b.guarantee == word
    false = bound(*request, counts=counts, design="sampled", form="repaired", label_smoothness=1.0)
    assert (false.guarantee, bool(false.total < risk)) == ("indicative", True)
    assert "refuted" in false.assumptions[0]


def test_the_sampled_form_is_its_formula():
    b, m = bound(*DATA, Q, form="repaired", design="sampled", counts=COUNTS), COUNTS.sum()
    expected = [
        COUNTS @ LOSSES / m,
        (1 + OWN_SCORE) / 2 * np.abs(UNIFORM - Q).sum(),
        2 * (2 * np.sqrt(Q @ (X**2).sum(1)) + 1) / np.sqrt(m),
        K * math.sqrt(math.log(20) / (2 * m)),
    ]
    np.testing.assert_allclose(terms(b), expected, rtol=1e-3)
    assert b.total >= sum(expected)


def test_the_chosen_form_weighs_rows_by_distance_alone():
    b = bound(*DATA, form="repaired", design="chosen", label_smoothness=0.5)
    distances = np.where(LABELLED, cdist(X, X), np.inf)
    v = np.bincount(distances.argmin(1), minlength=ROWS) / ROWS
    shift = np.where(LABELLED, repaired_costs(0.5), np.inf).min(1).mean()
    expected = [v @ LOSSES, shift, twice_jensen(v), K * np.linalg.norm(v) * math.sqrt(math.log(20) / 2)]
    np.testing.assert_allclose(terms(b), expected, rtol=1e-3)
    given = bound(*DATA, LABELLED * 1.0, form="repaired", design="chosen", label_smoothness=0.5)
    assert 1 <= given.shift / ot.emd2(UNIFORM, LABELLED / LABELS, repaired_costs(0.5)) <= 1.011


def test_the_noise_free_form_sends_each_row_to_its_best_site():
    smoothness = 1 / cdist(X[TRUTH == 0], X[TRUTH == 1]).min()
    b = bound(*DATA, form="repaired", design="noise-free", label_smoothness=smoothness)
    worst = np.minimum(1 + OWN_SCORE, (LOSSES + repaired_costs(smoothness))[:, LABELLED].min(1))
    assert b.total == pytest.approx(np.where(LABELLED, LOSSES, worst).mean(), rel=1e-3)
    assert (b.guarantee, b.spent) == ("conditional", {})
    everything = bound(SVM, PARAMS, X, TRUTH, np.ones(ROWS, bool), form="repaired", design="noise-free")
    assert LOSSES.mean() <= everything.total <= LOSSES.mean() + 1e-3


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"form": "published", "design": "sampled"}, "indicative"),
        ({"form": "published", "design": "sampled", "shift": "total-variation"}, "certified"),
        ({"form": "published", "design": "chosen", "shift": "total-variation", "q": Q}, "indicative"),
        ({"form": "passive", "design": "sampled"}, "certified"),
        ({"form": "passive", "design": "chosen"}, "indicative"),
        ({}, "indicative"),
        ({"design": "adaptive"}, "indicative"),
        ({"design": "chosen"}, "certified"),
        ({"design": "chosen", "label_smoothness": 0.5}, "conditional"),
        ({"design": "chosen", "shift": "hellinger"}, "certified"),
        ({"design": "chosen", "shift": MMD(1.0)}, "conditional"),
        ({"design": "chosen", "shift": MMD(1.0, geometric=False, assumption="")}, "conditional"),
        ({"design": "chosen", "shift": "kantorovich"}, "indicative"),
        ({"design": "noise-free"}, "certified"),
        ({"design": "noise-free", "label_smoothness": 0.01}, "indicative"),
        ({"design": "sampled"}, "certified"),
        ({"design": "sampled", "q": Q}, "indicative"),
        ({"design": "sampled", "q": Q, "counts": COUNTS, "shift": "kl"}, "certified"),
        ({"design": "sampled", "complexity": "monte-carlo"}, "certified"),
        ({"design": "sampled", "complexity": "estimate"}, "indicative"),
    ],
)
def test_the_guarantee_word(options, word):
    b = bound(*DATA, key=KEY, **{"form": "repaired"} | options)
    assert b.guarantee == word
    assert b.assumptions[0].startswith("not proved") == (word == "indicative")
    assert np.isfinite(b.total)


def test_a_class_without_constants_is_indicative():
    own = Setting(Model(lambda key, d: jnp.ones(d), lambda w, x: jnp.tanh(x @ w)), Hinge(), 1.5, n_classes=2)
    b = bound(own, jnp.ones(2), X, Y, LABELLED, key=KEY, form="repaired", design="sampled")
    assert (b.guarantee, bool(0 < b.complexity < np.inf)) == ("indicative", True)


def test_every_random_step_spends_part_of_delta():
    options = {"form": "repaired", "design": "sampled", "key": KEY}
    b = bound(*DATA, delta=0.3, complexity="monte-carlo", population=True, **options)
    assert b.spent == pytest.approx({"sample": 0.1, "signs": 0.1, "pool": 0.1})
    assert b.confidence == pytest.approx(
        2 * K * math.sqrt(math.log(10) / 2) * (LABELS**-0.5 + ROWS**-0.5), rel=1e-3
    )
    on_pool = bound(*DATA, delta=0.2, complexity="monte-carlo", **options)
    assert b.complexity - on_pool.complexity == pytest.approx(twice_jensen(UNIFORM), rel=1e-4)
    assert "population" in b.subject


def test_a_learned_radius_pays_for_its_grid():
    grid = [setting("svm-hinge", radius=radius, x_max=1.5) for radius in (0.5, 2.0, 4.0)]
    options = {"form": "repaired", "design": "sampled"}
    b = bound_over_radii(grid, *DATA[1:], delta=0.06, **options)
    assert b.total == pytest.approx(bound(*DATA, delta=0.02, **options).total)
    assert (b.guarantee, float(b.spent["sample"])) == ("certified", pytest.approx(0.06))
    with pytest.raises(ValueError, match="outside the radius of every"):
        bound_over_radii(grid[:1], *DATA[1:], **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"form": "repaired", "design": "chosen", "label_smoothness": 0.5},
        {"form": "repaired", "design": "noise-free"},
    ],
)
def test_a_traced_mask_gives_the_eager_result_and_nan_for_bad_input(options):
    compiled = jax.jit(lambda *data: bound(*data, **options))
    np.testing.assert_allclose(terms(compiled(*DATA)), terms(bound(*DATA, **options)), rtol=0.011)
    outside = {**PARAMS, "w": 9 * PARAMS["w"]}
    assert np.isnan(compiled(SVM, outside, X, Y, LABELLED).total)
    assert np.isnan(compiled(SVM, PARAMS, X, Y, np.zeros(ROWS, bool)).total)
    assert np.isnan(compiled(SVM, PARAMS, X, Y, np.ones(ROWS, bool)).total)


def test_vmap_over_radii_and_smoothness():
    def total(radius, smoothness):
        one = setting("svm-hinge", radius=radius, x_max=1.5)
        return bound(one, *DATA[1:], form="repaired", design="chosen", label_smoothness=smoothness).total

    together = jax.jit(jax.vmap(total))(jnp.array([2.0, 1.0]), jnp.array([0.5, jnp.inf]))
    np.testing.assert_allclose(together, [total(2.0, 0.5), total(1.0, math.inf)], rtol=1e-4)


@pytest.mark.parametrize("options", [{}, {"form": "repaired"}, {"form": "repaired", "shift": "hellinger"}])
def test_gradients_are_finite_at_zero_weights_and_unlabelled_rows(options):
    def total(params, q):
        return bound(SVM, params, X, Y, LABELLED, q, **options).total

    for slope in jax.tree.leaves(jax.jit(jax.grad(total, argnums=(0, 1)))(PARAMS, Q * LABELLED)):
        assert np.isfinite(slope).all()
        assert np.any(slope != 0)


@pytest.mark.parametrize("shift", [None, "kl", MMD(2.0)])
def test_gradients_agree_with_finite_differences(float64, shift):
    small = setting("logistic-log", radius=1.0, x_max=1.5)

    @jax.jit
    def total(w, logits):
        options = {"form": "repaired", "design": "sampled", "counts": 200 * COUNTS, "shift": shift}
        return bound(small, {"w": w}, X, Y, LABELLED, jax.nn.softmax(logits), **options).total

    check_grads(
        total,
        (np.array([0.7, -0.2]), np.log(Q)),
        order=1,
        modes=["rev"] if shift else ["fwd"],
        eps=1e-6,
        rtol=1e-5,
    )


def test_it_lowers_for_accelerators_at_full_precision():
    def totals(*data):
        designs = ("sampled", "chosen", "noise-free")
        return [bound(*data, form="repaired", design=d, label_smoothness=1.0).total for d in designs]

    text = jax.export.export(jax.jit(totals), platforms=["tpu", "cuda"])(*DATA).mlir_module()
    products = [line for line in text.splitlines() if "dot_general" in line and "stablehlo" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
    assert "callback" not in text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"form": "best"}, "unknown form"),
        ({"design": "random"}, "unknown design"),
        ({"shift": "energy"}, "unknown measure"),
        ({"shift": "mmd"}, "RKHS norm"),
        ({"delta": 0.0}, "delta"),
        ({"q": -Q}, "negative"),
        ({"q": Q[:5]}, "shape"),
        ({"q": Q, "form": "passive"}, "no shift"),
        ({"q": Q * ~LABELLED, "design": "sampled"}, "cannot have drawn"),
        ({"q": Q * ~LABELLED, "form": "repaired"}, "no weight"),
        ({"label_smoothness": -1.0}, "label_smoothness"),
        ({"counts": COUNTS / 2}, "whole"),
        ({"counts": COUNTS + 1}, "0 elsewhere"),
        ({"counts": COUNTS, "design": "chosen"}, "random draw"),
        ({"complexity": "monte-carlo"}, "needs a key"),
        ({"labelled": np.zeros(ROWS, bool)}, "no row is labelled"),
        ({"labelled": np.ones(ROWS, bool)}, "row 0"),
        ({"x": 2 * X}, "x_max"),
        ({"params": {**PARAMS, "b": 2.0}}, "radius"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        bound(**{"setting": SVM, "params": PARAMS, "x": X, "y": Y, "labelled": LABELLED} | change)
