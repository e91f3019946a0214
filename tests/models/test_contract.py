"""What every setting promises, checked on sampled inputs and on those that gradient ascent finds."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jalbounds as jb
from jalbounds.core.ipm.measures import Kantorovich
from jalbounds.core.numerics import onto_ball

FEATURES, X_MAX, Y_MAX, TRIALS = 3, 2.0, 0.4, 200
PAPER = {name: jb.setting(name, x_max=X_MAX, y_max=Y_MAX) for name in jb.SETTINGS}
FREE = {f"{name}, radius 3": jb.setting(name, radius=3.0, x_max=X_MAX, y_max=1.5) for name in jb.SETTINGS[:6]}
FREE |= {
    "logistic, 4 classes": jb.setting("logistic-log", radius=2.0, x_max=X_MAX, n_classes=4, bias_radius=1.0),
    "svm, 3 classes": jb.setting("svm-hinge", radius=2.0, x_max=X_MAX, n_classes=3),
    "deep mlp, 3 classes": jb.setting("mlp-hinge", x_max=X_MAX, n_classes=3, hidden=(5, 4), layer_radius=1.5),
}
ALL = PAPER | FREE


def wild_params(setting, key):
    leaves, structure = jax.tree.flatten(setting.init(key, FEATURES))
    keys = jax.random.split(key, len(leaves))
    return structure.unflatten(
        [5 * jax.random.normal(k, leaf.shape) for k, leaf in zip(keys, leaves, strict=True)]
    )


def condition(name, p):
    """The left side over the right side of the paper's condition, from its own table."""
    norm = np.linalg.norm
    if name == "linear-l2":
        return norm(p["w"]) * X_MAX / (1 - Y_MAX - abs(p["b"]))
    if name == "gaussian-l1":
        return max(2 * X_MAX * norm(p["w"], 1), norm(p["centres"], axis=1).max() / X_MAX)
    if name == "logistic-log":
        return norm(p["w"]) * X_MAX / np.log(np.e - 1)
    if name.startswith("mlp"):
        return norm(p["head"]["w"]) * np.prod([norm(layer["w"], 2) for layer in p["layers"]])
    return norm(p["w"])


@pytest.mark.parametrize("name", PAPER)
def test_the_projection_meets_the_papers_condition(name):
    setting = PAPER[name]
    keys = jax.random.split(jax.random.key(0), 20)
    projected = jax.jit(jax.vmap(lambda key: setting.project(wild_params(setting, key))))(keys)
    projected = jax.tree.map(np.asarray, projected)
    sides = [condition(name, jax.tree.map(lambda leaf, i=i: leaf[i], projected)) for i in range(20)]
    assert max(sides) == pytest.approx(1, abs=1e-5)
    shape = setting.limits(None, jnp.zeros((1, FEATURES)))[0]
    assert (shape.lipschitz if isinstance(setting.ipm, Kantorovich) else shape.range) <= 1 + 1e-6


def loss_and_slope(setting, params, x, y):
    value, gradient = jax.value_and_grad(lambda x: setting.losses(params, x[None], y[None])[0])(x)
    return jnp.stack([value, jnp.sqrt(jnp.sum(gradient**2) + 1e-20)])


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, 0, 0))
def search(setting, key, target):
    """From a random model and row, climb the loss (target 0) or its slope (1), and record the whole path."""
    model_key, row_key, label_key = jax.random.split(key, 3)
    if setting.n_classes:
        y = jax.random.randint(label_key, (), 0, setting.n_classes).astype(float)
    else:
        y = setting.y_max * jnp.clip(2 * jax.random.normal(label_key), -1, 1)
    adam = optax.adam(0.1)

    def step(carry, _):
        (params, x), state = carry
        params, x = setting.project(params), onto_ball(x, setting.x_max)
        own = setting.limits(params, x[None], fitted=True)[0]
        found = loss_and_slope(setting, params, x, y)
        uphill = jax.grad(lambda pair: -loss_and_slope(setting, *pair, y)[target])((params, x))
        updates, state = adam.update(uphill, state)
        record = found, jnp.stack([own.range, own.lipschitz]), setting.worst_losses(params, x[None])[0]
        return (optax.apply_updates((params, x), updates), state), record

    start = wild_params(setting, model_key), setting.x_max * jax.random.ball(row_key, FEATURES)
    return jax.lax.scan(step, (start, adam.init(start)), length=40)[1]


@pytest.mark.parametrize("name", ALL)
def test_the_stated_range_and_lipschitz_constant_hold(name):
    setting = ALL[name]
    keys, targets = jax.random.split(jax.random.key(1), TRIALS), jnp.arange(TRIALS) % 2
    found, own, worst = map(np.asarray, search(setting, keys, targets))
    shape = setting.limits(None, jnp.zeros((1, FEATURES)))[0]
    stated = np.array([shape.range, shape.lipschitz])
    assert (found >= 0).all() and (found <= own * (1 + 1e-4) + 1e-6).all()
    assert (own <= stated * (1 + 1e-4)).all()
    assert (found[..., 0] <= worst + 1e-5).all()
    # The search comes close, so constants that were much too small would be caught.
    assert (found.max(axis=(0, 1)) > 0.5 * stated).all()


@pytest.mark.parametrize("name", ALL)
def test_the_losss_constants_in_the_score_and_in_the_label(name):
    setting, rng = ALL[name], np.random.default_rng(2)
    size = float(setting.hypothesis.limits(setting.x_max, FEATURES).size)
    limits = setting.loss.limits(size, setting.y_max)
    width = setting.n_classes if (setting.n_classes or 0) > 2 else 1
    scores = rng.normal(size=(2, 4000, width)) * size
    scores *= np.minimum(1, size / np.linalg.norm(scores, axis=2, keepdims=True))
    if setting.n_classes:
        labels = rng.integers(setting.n_classes, size=(2, 4000)).astype(float)
        apart = labels[0] != labels[1]
    else:
        labels = rng.uniform(-setting.y_max, setting.y_max, (2, 4000))
        apart = np.abs(labels[0] - labels[1])
    loss = jax.jit(lambda scores, y: setting.loss(scores if width > 1 else scores[:, 0], y))
    base = loss(scores[0], labels[0])
    moved = np.linalg.norm(scores[0] - scores[1], axis=1)
    assert (np.abs(loss(scores[1], labels[0]) - base) <= limits.score_lipschitz * moved + 1e-4).all()
    assert (np.abs(loss(scores[0], labels[1]) - base) <= limits.label_gap * apart + 1e-4).all()


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("svm", {}, "unknown setting 'svm'; choose from linear-l1"),
        ("svm-hinge", {"radius": -1.0}, "radius must be finite and positive"),
        ("svm-hinge", {"x_max": np.inf}, "x_max must be finite"),
        ("svm-hinge", {"width": 1.0}, "unknown option"),
        ("logistic-log", {"n_classes": 3}, "give a radius"),
    ],
)
def test_a_bad_setting_names_its_cause(name, options, cause):
    with pytest.raises(ValueError, match=cause):
        jb.setting(name, **options)


@pytest.mark.parametrize(
    ("setting", "other"),
    [
        (jb.setting("mlp-hinge", hidden=(2,)), jb.setting("mlp-hinge", hidden=(2, 2))),
        (jb.setting("mlp-hinge", hidden=(2,)), jb.setting("mlp-hinge", hidden=(50,))),
        (jb.setting("svm-hinge", n_classes=3), jb.setting("svm-hinge", n_classes=50)),
        (jb.setting("logistic-log"), jb.setting("svm-hinge")),
    ],
    ids=["deeper", "wider", "more classes", "a bias"],
)
def test_a_model_of_another_architecture_is_not_in_the_class(setting, other):
    with pytest.raises(ValueError, match="params do not fit"):
        setting.check_params(other.init(jax.random.key(0), FEATURES), FEATURES)


def test_a_column_of_scores_is_one_score_a_row():
    setting = jb.setting("linear-l1", hypothesis=jb.Model(lambda key, d: None, lambda params, x: x))
    assert jb.empirical_risk(setting, None, [[0.0], [1.0]], [0.0, 1.0]) == 0
    with pytest.raises(ValueError, match=r"scores must have shape \(2,\)"):
        jb.empirical_risk(setting, None, np.eye(2), [0.0, 1.0])
