"""`train_certified` certifies the rule that the user will apply, in the user's arithmetic."""

import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jalbounds as jb

X = np.random.default_rng(0).normal(size=(1500, 4)).astype(np.float32)
Y = (X[:, 0] + X[:, 1] > 0).astype(int)
OPTIONS = {"budget": 300, "n_classes": 2, "key": jax.random.key(0), "steps": 100, "batch_size": 32}
OPTIONS |= {"picks": "random", "optimizer": optax.adam(0.05)}
STORED = Path(__file__).parents[1] / "networks" / "format-1"


def linear(head, width=1, in_training=None):
    def init(key, features):
        return {"w": jax.random.normal(key, (features, width)) / 2, "b": jnp.zeros((1, width))}

    def train(params, x, key):
        return in_training(x @ params["w"] + params["b"])

    return jb.Model(init, lambda params, x: head(x @ params["w"] + params["b"]), in_training and train)


def never(rows):
    raise AssertionError("a label was asked for")


def certified(model, label=Y.__getitem__, x=X, **options):
    return jb.train_certified(model, x, label, **OPTIONS | options)


def in_pass(run, of_rows):
    """The certified losses, and `of_rows` on the same rows."""
    asked = run.evidence["asked"]
    return run.evidence["losses"][asked], np.asarray(of_rows)[run.pass_rows[asked]]


SIGMOID = linear(jax.nn.sigmoid)


@pytest.mark.parametrize(
    ("model", "cut"),
    [
        (SIGMOID, 0.5),
        (linear(lambda z: 1 / (1 + jnp.exp(-z[:, 0]))), 0.5),
        (linear(lambda z: jax.nn.softmax(z)[:, 1], 2), 0.5),
        (linear(jax.nn.sigmoid, in_training=lambda z: z), 0.5),
        (linear(lambda z: z), 0),
        (linear(lambda z: jnp.tanh(z[:, 0])), 0),
    ],
    ids=["sigmoid", "written out", "column of a softmax", "logits in training", "logit", "tanh"],
)
def test_one_output_is_certified_at_the_cut_that_its_user_applies(model, cut):
    run = certified(model)
    wrong = (model.score(run.params, X).reshape(-1) > cut) != Y
    np.testing.assert_array_equal(*in_pass(run, wrong))
    assert wrong.mean() < run.bound.total < 0.15
    assert any(f"above {cut:g}" in line for line in run.bound.assumptions)


@pytest.mark.parametrize(("head", "width"), [(jax.nn.sigmoid, 1), (jax.nn.softmax, 2)])
def test_probabilities_that_start_at_exactly_0_or_1_are_learned(head, width):
    x, model = 300 * X, linear(head, width)
    start = {"w": jnp.ones((4, width)).at[:, -1].set(-1), "b": jnp.zeros((1, width))}
    assert np.mean(np.isin(model.score(start, x), (0, 1))) > 0.85
    run = certified(jb.Model(lambda *_: start, model.score), x=x, optimizer=optax.adam(1e-3))
    assert run.bound.total < 0.15


def test_a_softmax_trains_as_its_logits_do():
    y = X[:, :3].argmax(1)
    plain = certified(linear(lambda z: z, 3), y.__getitem__, n_classes=3)
    for head in (jax.nn.softmax, jax.nn.log_softmax):
        run = certified(linear(head, 3), y.__getitem__, n_classes=3)
        np.testing.assert_allclose(run.prior_params["w"], plain.prior_params["w"], atol=0.01)
        np.testing.assert_array_equal(*in_pass(run, linear(head).score(run.params, X).argmax(1) != y))


@pytest.mark.parametrize(
    ("model", "classes", "cause"),
    [
        (linear(jax.nn.relu), 2, "never below 0,"),
        (linear(jax.nn.softplus), 2, "never below 0,"),
        (linear(jax.nn.log_sigmoid), 2, "never above 0,"),
        (linear(jax.nn.softmax), 2, "never below 0.5"),
        (linear(jax.nn.log_softmax), 2, "never above 0"),
        (linear(lambda z: jax.nn.sigmoid(jax.nn.relu(z))), 2, "never below 0.5"),
        (linear(lambda z: z, in_training=jnp.exp), 2, "in training.* never below 0,"),
        (linear(lambda z: z.argmax(1), 2), 2, "no gradient"),
        (linear(jnp.sign), 2, "no gradient"),
        (linear(jnp.sort, 3), 3, "always that of class 2"),
        (SIGMOID, 3, "must have shape"),
        (linear(jax.nn.softmax, 3), 2, "must have shape"),
        (linear(lambda z: z, 2, in_training=lambda z: z[:, :, None]), 2, "must have shape"),
    ],
)
def test_outputs_that_cannot_learn_the_classes_are_refused_before_the_first_label(model, classes, cause):
    with pytest.raises(ValueError, match=cause):
        certified(model, never, n_classes=classes)


@pytest.mark.parametrize(
    "head", [lambda z: z + 500, lambda z: 1e-4 * z, lambda z: z[:, 0] - z[:, 1] ** 2 - 50]
)
def test_a_logit_that_starts_on_one_side_or_near_0_is_accepted(head):
    with pytest.raises(AssertionError, match="a label was asked for"):
        certified(linear(lambda z: head(z).reshape(len(z), -1)[:, 0], 2), never)


def test_a_stored_run_that_cut_a_sigmoid_at_0_keeps_its_labels_and_is_scored_again(tmp_path):
    shutil.copy(STORED / "sigmoid.npz", tmp_path / "run.npz")
    run = certified(SIGMOID, never, checkpoint=tmp_path, posterior_draws=20)
    np.testing.assert_array_equal(*in_pass(run, (SIGMOID.score(run.params, X)[:, 0] > 0.5) != Y))
    assert run.bound.total < 0.2 and run.posterior_bound.risk < 0.2


def test_outputs_in_bfloat16_are_scored_after_their_rounding():
    # Near 250, bfloat16 has only whole numbers, so many rows are ties.
    model = linear(lambda z: z.astype(jnp.bfloat16) + 250, 2)
    run = certified(model, optimizer=optax.adam(1e-3))
    outputs = np.asarray(model.score(run.params, X), np.float32)
    losses, tied = in_pass(run, outputs[:, 0] == outputs[:, 1])
    assert tied.sum() > 10 and losses[tied].all()


COARSE, FAR = "bfloat16", X + 150


def as_on_an_accelerator(w, x):
    """A CPU ignores this precision, so the model rounds the rows itself where it is in force."""
    if jax.config.jax_default_matmul_precision == COARSE:
        x = jax.lax.reduce_precision(x, exponent_bits=8, mantissa_bits=7)
    return (x - 150) @ w


CENTRED = jb.Model(lambda key, features: jnp.zeros((features, 1)), as_on_an_accelerator)


def errors(run, precision):
    with jax.default_matmul_precision(precision):
        return (CENTRED.score(run.params, jnp.asarray(FAR))[:, 0] * (2 * Y - 1)) <= 0


def test_the_pass_is_scored_at_the_callers_precision_and_the_bound_names_it():
    with jax.default_matmul_precision(COARSE):
        run = certified(CENTRED, x=FAR)
    np.testing.assert_array_equal(*in_pass(run, errors(run, COARSE)))
    assert errors(run, COARSE).mean() > errors(run, "highest").mean() + 0.05
    assert any(COARSE in line and "cpu" in line for line in run.bound.assumptions)


@pytest.mark.parametrize("stops", [False, True])
def test_a_run_that_resumes_at_another_precision_is_certified_at_that_one(stops, tmp_path):
    answers = [Y.__getitem__, Y.__getitem__, never if stops else Y.__getitem__]
    options = {"x": FAR, "checkpoint": tmp_path, "posterior_draws": 5}
    with pytest.raises(AssertionError) if stops else jax.default_matmul_precision("highest"):
        first = certified(CENTRED, lambda rows: answers.pop(0)(rows), **options)
    with jax.default_matmul_precision(COARSE):
        run = certified(CENTRED, Y.__getitem__ if stops else never, **options)
        with pytest.raises(ValueError, match="not those of the checkpoint's model"):
            certified(jb.Model(CENTRED.init, lambda w, x: -CENTRED.score(w, x)), never, **options)
    losses, wrong = in_pass(run, errors(run, COARSE))
    assert (losses >= wrong).all() and errors(run, COARSE).mean() < run.bound.total < 0.5
    if not stops:
        np.testing.assert_array_equal(run.params, first.params)
        assert run.posterior_bound.risk > first.posterior_bound.risk + 0.05
