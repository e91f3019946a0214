"""Once their input is on the device, the hot loops neither send anything to the host nor ask it for more."""

import jax
import numpy as np
import optax
import pytest

import jalbounds as jb

X = np.random.default_rng(0).uniform(-0.4, 0.4, (200, 5)).astype(np.float32)
KNOWN, CLASSES = np.arange(200) < 30, (X[:, 0] > 0).astype(np.float32)


def on_the_device(function, *arguments):
    arguments, compiled = jax.device_put(arguments), jax.jit(function)
    # On a CPU the guard cannot see a read by the host, but that would fail to trace or leave a callback.
    assert "callback" not in str(jax.make_jaxpr(compiled)(*arguments))
    with jax.transfer_guard("disallow"):
        return jax.block_until_ready(compiled(*arguments))


def test_the_check_sees_a_round_trip():
    with pytest.raises(AssertionError):
        on_the_device(lambda x: jax.pure_callback(np.sin, x, x), X)
    with jax.transfer_guard("disallow"), pytest.raises(Exception, match="Disallowed host-to-device"):
        jax.jit(jax.numpy.sin)(X)


def test_transport():
    assert on_the_device(jb.kantorovich, X, X[:20]).converged


def test_joint_descent():
    joint = jb.joint(jb.setting("svm-hinge"), optax.sgd(0.5), 4)
    state = joint.init(jax.random.key(0), X, CLASSES, KNOWN)
    _, history = on_the_device(lambda *given: joint.run(*given, steps=5), state, X, CLASSES, KNOWN)
    assert history.total[-1] < history.total[0]


def test_select():
    y = np.where(KNOWN, CLASSES, np.nan)
    options = {"task": "classification", "n_classes": 2, "max_labels": 32}
    found = on_the_device(lambda x, y: jb.select(x, y, 5, **options).indices, X, y)
    assert found.tolist() == jb.select(X, y, 5).indices.tolist()
