import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import ot
import pytest
from scipy.spatial.distance import cdist
from scipy.special import rel_entr
from sklearn.datasets import load_breast_cancer

import jalbounds as jb
from jalbounds.core.bounds.objectives import RademacherObjective
from jalbounds.core.optimize.joint import prepare
from jalbounds.core.optimize.sampling import PoolSampling
from jalbounds.core.queries.sites import LearnedWeights
from jalbounds.core.shifts.transport import NearestSite, Transport
from jalbounds.core.terms.terms import TERMS

RAW, CLASSES = (part[:200] for part in load_breast_cancer(return_X_y=True))
X = (RAW[:, :5] - RAW[:, :5].mean(0)) / RAW[:, :5].std(0)
X = (2 * X / np.linalg.norm(X, axis=1).max()).astype(np.float32)
QUANTITIES = 0.4 * np.tanh(RAW[:, 20] / 5 - 3)
LABELLED = np.arange(200) % 16 == 3
KEY, BATCH = jax.random.key(0), 6


def data_for(setting):
    return X, np.where(LABELLED, CLASSES if setting.n_classes else QUANTITIES, np.nan), LABELLED


def named(name, **options):
    return jb.setting(name, x_max=2.0, y_max=0.4, **options)


def adam_with(query_rate, model_rate=0.1):
    """The rates live in the state, so that a frozen run needs no compilation of its own."""
    rates = {"params": model_rate, "query": query_rate}
    parts = {name: optax.inject_hyperparams(optax.adam)(rate) for name, rate in rates.items()}
    return optax.partition(parts, {name: name for name in parts})


def frozen_at(start, *rates):
    still = adam_with(*rates).init({"params": start.params, "query": start.logits})
    return dataclasses.replace(start, optimizer_state=still)


ADAM = adam_with(0.1)


def likeliest_rows(state):
    rows = []
    for slot in np.array(state.slots):
        slot[rows] = -1
        rows.append(slot.argmax())
    return np.array(rows)


def assert_is_a_batch(indices, size=BATCH):
    assert len(set(indices.tolist())) == size and indices.min() >= 0 and not LABELLED[indices].any()


@pytest.mark.parametrize(
    ("name", "objective"), [*((name, "rademacher") for name in jb.SETTINGS[0:6:2]), ("linear-l1", None)]
)
def test_from_random_slots_the_batch_beats_its_start_and_frozen_slots(name, objective):
    setting = named(name)
    data, joint = data_for(setting), jb.joint(setting, ADAM, batch_size=BATCH, objective=objective)
    for key in jax.random.split(KEY, 3):
        start = joint.init(key, *data)
        assert start.setup.greedy is None
        learned, history = joint.run(start, *data)
        frozen, frozen_history = joint.run(frozen_at(start, 0.0), *data)
        np.testing.assert_array_equal(frozen.q, start.q)

        batch = joint.round(learned, *data)
        assert_is_a_batch(batch.indices)
        # Rounding under the plan is an optimisation of its own, so the slots' likeliest rows are judged too.
        at_start, when_frozen, after = (
            joint.evaluate(state, *data, likeliest_rows(state)).total for state in (start, frozen, learned)
        )
        assert batch.bound.total <= after * (1 + 1e-3) and after < min(at_start, when_frozen)
        assert history.total[-1] < min(history.total[0], frozen_history.total[-1])
        assert history.guarantee == "indicative"
        setting.check_params(learned.params, 5)
        assert learned.q.sum() == pytest.approx(1, abs=1e-5) and not learned.q[LABELLED].any()


def gradient_sizes(joint, data):
    state = joint.init(KEY, *data)

    @jax.jit
    def jacobian(state):
        objective, query = prepare(joint.problem, state, tuple(map(jnp.asarray, data)))

        def terms(variables):
            found = objective(variables["params"], query(variables["query"]), KEY)
            return jnp.stack([getattr(found, term) for term in TERMS])

        return jax.jacrev(terms)({"params": state.params, "query": state.logits})

    found = jacobian(state)
    chex.assert_tree_all_finite(found)
    return {
        part: {
            term
            for i, term in enumerate(TERMS)
            if sum(np.abs(leaf[i]).sum() for leaf in jax.tree.leaves(found[part])) > 1e-5
        }
        for part in found
    }


@pytest.mark.parametrize("name", jb.SETTINGS[:6])
def test_each_term_has_a_gradient_for_what_it_depends_on(name):
    setting = named(name)
    moves = gradient_sizes(jb.joint(setting, ADAM, BATCH, fitted=True), data_for(setting))
    assert moves["params"] == {"risk", "shift"}
    # Total variation has no geometry, and uniform weights fix the confidence term.
    assert moves["query"] == {"risk", "complexity"} | ({"shift"} if setting.ipm.geometric else set())


def test_by_default_the_transport_moves_both_the_model_and_the_slots():
    setting = named("logistic-log")
    moves = gradient_sizes(jb.joint(setting, ADAM, BATCH), data_for(setting))
    assert moves == {"params": {"risk", "shift"}, "query": {"risk", "shift", "complexity"}}


def test_the_default_shift_agrees_with_pot():
    setting, picks = named("linear-l1"), np.array([0, 1, 2, 50, 60, 70])
    data, joint = data_for(setting), jb.joint(setting, ADAM, BATCH)
    state, y = joint.init(KEY, *data, start="greedy"), QUANTITIES[LABELLED]
    scores, unit = np.asarray(setting.score(state.params, X)), np.abs(y[:, None] - y[None, :]).mean()
    cost = 20 * cdist(X, X[np.append(np.flatnonzero(LABELLED), picks)]) / np.mean(cdist(X, X) ** 2) ** 0.5
    cost[:, : len(y)] += np.abs(scores[:, None] - y[None, :]) / unit
    a, b = (np.full(size, 1 / size) for size in cost.shape)
    plan = ot.sinkhorn_unbalanced(a, b, cost, 0.5, (float("inf"), 2.0), stopThr=1e-12)
    wanted = (
        np.sum(plan * cost) + 0.5 * rel_entr(plan, np.outer(a, b)).sum() + 2 * rel_entr(plan.sum(0), b).sum()
    )
    assert joint.evaluate(state, *data, picks).shift == pytest.approx(unit * wanted, rel=1e-3)


def test_with_free_weights_the_slots_move_every_term():
    setting = named("logistic-log")
    joint = jb.joint(setting, ADAM, BATCH, weights="free", shift="kantorovich")
    assert gradient_sizes(joint, data_for(setting))["query"] == set(TERMS)


@pytest.mark.parametrize("weights", ["uniform", "free"])
def test_a_batchs_objective_agrees_with_independent_formulas(weights):
    setting, smoothness = named("svm-hinge", radius=0.7), np.linspace(0, 1, 200)
    data = data_for(setting)
    joint = jb.joint(setting, ADAM, BATCH, weights=weights, label_smoothness=smoothness, n_signs=4096)
    state, picks = joint.init(KEY, *data), np.array([0, 1, 2, 50, 60, 70])
    found = joint.evaluate(state, *data, picks)

    sites = np.append(np.flatnonzero(LABELLED), picks)
    cost = (0.7 + (1 + 0.7 * 2 + 1) * smoothness)[:, None] * cdist(X, X[sites])
    nearest = np.bincount(cdist(X, X[sites]).argmin(1), minlength=len(sites)) / 200
    v = nearest if weights == "free" else np.full(len(sites), 1 / len(sites))
    scores = X[sites] @ np.asarray(state.params["w"]) + float(state.params["b"])
    losses = np.where(LABELLED[sites], np.maximum(0, 1 - (2 * CLASSES[sites] - 1) * scores), 1 + abs(scores))
    signed = np.random.default_rng(0).choice([-1, 1], (100_000, len(sites))) * v
    suprema = 0.7 * np.linalg.norm(signed @ X[sites], axis=1) + np.abs(signed.sum(1))
    assert found.risk == pytest.approx(v @ losses, rel=1e-3)
    assert found.shift == pytest.approx(ot.emd2(np.full(200, 1 / 200), v, cost), rel=5e-3)
    assert found.complexity == pytest.approx(2 * suprema.mean(), rel=0.02)
    assert found.confidence == pytest.approx(3.4 * np.linalg.norm(v) * np.sqrt(np.log(20) / 2), rel=1e-3)


@jb.pytree
class Unshared(jb.Query):
    allowed: jax.Array
    size: int = jb.static()

    def init(self, key):
        return jax.random.uniform(key, (self.size, len(self.allowed)))

    def __call__(self, logits):
        weights = logits**2 * self.allowed[None, :]
        return weights / weights.sum(1, keepdims=True)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("svm-hinge", {"query": "softmax", "max_candidates": 48}),
        ("logistic-log", {"query": Unshared}),
        ("logistic-log", {"query": "softmax", "weights": "free"}),
        ("linear-l1", {"shift": jb.MMD(1.0, 0.5)}),
        ("svm-hinge", {"weights": "free", "max_rows": 64, "max_candidates": 32}),
        ("logistic-log", {"objective": "pac-bayes"}),
        ("logistic-log", {"objective": "pac-bayes", "importance": np.linspace(0.5, 2, 200)}),
    ],
    ids=["softmax", "own query", "free softmax", "mmd", "shortlist", "pac-bayes", "adaptive pac-bayes"],
)
def test_every_variant_descends_and_rounds_to_a_batch(name, options):
    setting = named(name, radius=3.0)
    data, joint = data_for(setting), jb.joint(setting, ADAM, BATCH, **options)
    start = joint.init(KEY, *data)
    (state, history), (_, frozen) = (
        joint.run(one, *data, steps=60) for one in (start, frozen_at(start, 0.0))
    )
    assert history.total[-10:].mean() < frozen.total[-10:].mean() < frozen.total[0]
    assert_is_a_batch(joint.round(state, *data).indices)


def test_keywords_name_the_same_values_that_can_be_passed():
    setting = named("svm-hinge")
    options = {"weights": "free", "temperature": 0.2, "delta": 0.1, "n_signs": 8, "max_rows": 64}
    values = {"objective": RademacherObjective(0.1, 8), "shift": NearestSite(temperature=0.2)}
    composed = jb.joint(setting, ADAM, sampling=PoolSampling(max_rows=64), **values)
    assert jb.joint(setting, ADAM, **options) == composed
    assert jb.joint(setting, ADAM, objective=RademacherObjective(0.3, 8), delta=0.1).problem.objective == (
        RademacherObjective(0.1, 8)
    )
    with pytest.raises(TypeError, match="'temprature'"):
        jb.joint(setting, ADAM, temprature=0.1)


@jb.pytree
class WithOtherRows(RademacherObjective):
    """Its first sites are labelled rows from outside the pool."""

    x: jax.Array = None
    y: jax.Array = None

    def sites(self, data, capacity, candidates):
        sites, count = super().sites(data, capacity, candidates), len(self.y)
        more = {"rows": jnp.zeros(count, int), "x": self.x, "y": self.y, "real": jnp.ones(count, bool)}
        joined = {name: jnp.concatenate([new, getattr(sites, name)]) for name, new in more.items()}
        return dataclasses.replace(sites, **joined)


def test_an_objective_of_ones_own_composes_with_learned_weights_and_minibatches():
    # Four of the other rows are like the pool's, and four lie far outside it.
    other = np.concatenate([X[:4], np.full((4, 5), -3.0, np.float32)])
    setting, objective = named("svm-hinge"), WithOtherRows(x=other, y=1.0 * CLASSES[:8])
    values = {"shift": Transport(), "weights": LearnedWeights(), "sampling": PoolSampling(minibatch=8)}
    data, joint = data_for(setting), jb.joint(setting, ADAM, BATCH, objective=objective, **values)
    state, history = joint.run(joint.init(KEY, *data), *data, steps=60)
    logits = state.logits[1]
    assert logits[4:8].max() < logits[:4].min() - 1 and history.shift[-1] < history.shift[0] / 2


def test_a_greedy_start_is_never_lost():
    setting = named("linear-l1")
    data, joint = data_for(setting), jb.joint(setting, optax.sgd(-1e4), BATCH, weights="free")
    start = joint.init(KEY, *data, start="greedy")
    gaps = cdist(X, X[LABELLED]).min(1)
    savings = np.maximum(gaps[:, None] - cdist(X, X), 0).sum(0)
    assert start.setup.greedy[0] == savings.argmax()
    spoiled, _ = joint.step(start, *data)
    kept = joint.evaluate(spoiled, *data, start.setup.greedy).total
    assert joint.round(spoiled, *data).bound.total <= kept * (1 + 1e-5)


def test_a_whole_run_is_vmapped_over_seeds_and_radii_and_compiles_once():
    data = data_for(named("logistic-log"))

    @jax.jit
    @jax.vmap
    @chex.assert_max_traces(1)
    def train(key, radius, labelled):
        joint = jb.joint(named("logistic-log", radius=radius), ADAM, batch_size=BATCH)
        state = joint.init(key, *data[:2], labelled)
        state, history = jax.lax.scan(
            lambda state, _: joint.step(state, *data[:2], labelled), state, length=40
        )
        return jnp.linalg.norm(state.params["w"]), history.total[-1]

    keys, masks = jax.random.split(KEY, 3), np.stack([LABELLED] * 3)
    train(keys, jnp.ones(3), masks)
    norms, totals = train(keys, jnp.array([0.1, 0.5, -1.0]), masks)
    np.testing.assert_allclose(norms, [0.1, 0.5, np.nan], rtol=1e-4)
    assert totals[0] < totals[1] and np.isnan(totals[2])


def test_a_row_labelled_since_init_leaves_the_query():
    setting = named("logistic-log")
    (x, y, labelled), joint = data_for(setting), jb.joint(setting, ADAM, BATCH)
    state = joint.init(KEY, x, y, labelled)
    assert state.q[0] > 0
    state, _ = joint.step(state, x, CLASSES, labelled | (np.arange(200) == 0))
    assert state.q[0] == 0
    with pytest.raises(ValueError, match="call init again"):
        joint.step(state, x, CLASSES, np.arange(200) < 50)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"batch_size": 190}, "187 unlabelled rows are left"),
        ({"query": "top"}, "unknown query"),
        ({"weights": None}, "unknown weights"),
        ({"delta": 1.0}, "delta"),
        ({"label_smoothness": np.ones(3)}, r"label_smoothness must have shape \(200,\)"),
        ({"objective": "pac-bayes"}, "linear classifier"),
        ({"objective": "transport", "shift": "kantorovich"}, "work only with each other"),
        ({"objective": "transport", "temperature": 0.1}, "temperature is an option of another"),
        ({"smoothness": -1.0}, "smoothness"),
        ({"importance": np.ones(200)}, "importance needs objective='pac-bayes'"),
        ({"shift": "kl", "temperature": 0.0}, "temperature"),
        ({"sampling": PoolSampling(minibatch=0)}, "minibatch"),
    ],
)
def test_bad_input_names_its_cause(options, cause):
    setting = named("linear-l1")
    with pytest.raises(ValueError, match=cause):
        jb.joint(setting, ADAM, **options).init(KEY, *data_for(setting))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"minibatch": 4}, "no minibatch"),
        ({"weights": "free"}, "uniform weights"),
        ({"shift": NearestSite()}, "uniform weights"),
        ({"importance": np.ones(3)}, r"importance must have shape \(200,\)"),
    ],
)
def test_the_pac_bayes_objective_refuses_what_it_does_not_hold_for(options, cause):
    setting = named("logistic-log")
    with pytest.raises(ValueError, match=cause):
        jb.joint(setting, ADAM, objective="pac-bayes", **options).init(KEY, *data_for(setting))


def test_rows_in_another_order_or_other_rows_are_refused():
    setting = named("logistic-log")
    data, joint = data_for(setting), jb.joint(setting, ADAM, BATCH)
    state = joint.init(KEY, *data)
    swap = np.array([1, 0, *range(2, 200)])
    methods = joint.step, joint.run, joint.round, lambda *given: joint.evaluate(*given, [4, 5])
    for order in (swap, np.random.default_rng(0).permutation(200)):
        for method in methods:
            with pytest.raises(ValueError, match="another order than at init"):
                method(state, *(part[order] for part in data))
    for x, row in [(0.999 * X[::-1], 0), (np.where(np.arange(200)[:, None] == 7, X[0], X), 7)]:
        with pytest.raises(ValueError, match=f"row {row} of x is another row than at init"):
            joint.step(state, x, *data[1:])
    totals = jax.vmap(lambda x: joint.step(state, x, *data[1:])[1].total)(np.stack([X, X[swap], X / 2]))
    assert np.isnan(totals).tolist() == [False, True, False]


def test_the_same_rows_may_be_rounded_or_differentiated():
    setting = named("linear-l1")
    data, joint = data_for(setting), jb.joint(setting, ADAM, BATCH, weights="free")
    state = joint.init(KEY, *data)

    def total(x):
        return joint.step(state, x, *data[1:])[1].total

    assert total(np.asfortranarray(X, np.float64)) == total(X)
    priced = jax.grad(
        lambda w: (
            joint.evaluate(dataclasses.replace(state, params=state.params | {"w": w}), *data, [4, 5]).total
        )
    )
    assert np.abs(priced(state.params["w"])).sum() > 0.01
    slope = float(total(0.999 * X) - total(0.989 * X)) / 0.01
    assert np.sum(jax.grad(total)(0.994 * X) * X) == pytest.approx(slope, rel=0.02)


def test_a_shortlist_that_was_labelled_since_init_is_named():
    data, joint = data_for(named("svm-hinge")), jb.joint(named("svm-hinge"), ADAM, 2, max_candidates=4)
    state = joint.init(KEY, *data, max_labelled=32)
    labelled = LABELLED | np.isin(np.arange(200), state.setup.candidates[:3])
    with pytest.raises(ValueError, match="too few candidates are left; call init again"):
        joint.round(state, X, CLASSES, labelled)


def test_a_model_gets_rows_in_their_own_shape_and_a_minibatch_has_no_bias():
    images, (_, y, labelled), sizes = X[:, :4].reshape(-1, 2, 2), data_for(named("logistic-log")), set()

    def score(w, x):
        sizes.add(len(x))
        return jnp.einsum("nij,ij->n", x, w)

    setting = named("logistic-log", hypothesis=jb.Model(lambda key, features: jnp.full((2, 2), 3.0), score))
    whole, few = (jb.joint(setting, optax.sgd(0.0), BATCH, n_signs=2, minibatch=size) for size in (None, 5))
    state = whole.init(KEY, images, y, labelled)
    risks = few.run(state, images, y, labelled, steps=400)[1].risk
    assert 5 in sizes and 16 not in sizes and risks.std() > 0.01
    assert abs(risks.mean() - whole.step(state, images, y, labelled)[1].risk) < risks.std() / 6
