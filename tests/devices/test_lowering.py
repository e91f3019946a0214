"""The core lowers for accelerators. That says nothing about its speed there."""

import re

import jax
import jax.export
import jax.numpy as jnp
import optax
import pytest

import jalbounds as jb

KEY = jax.random.key(0)


def certificate(name, n_classes=None, **options):
    setting = jb.setting(name, radius=1.0, **({"n_classes": n_classes} if n_classes else {}))

    def total(x, y, labelled):
        return jb.bound(setting, setting.init(KEY, 8), x, y, labelled, key=KEY, **options).total

    return total


def joint_step(x, y, labelled):
    joint = jb.joint(jb.setting("svm-hinge"), optax.adam(0.1), 4)
    state, bound = joint.step(joint.init(KEY, x, y, labelled), x, y, labelled)
    return bound.total, state.q


def selection(x, y, labelled):
    query, sgd = jb.Chances(jnp.ones(64, bool), 4), optax.sgd(1.0)
    data = x[:200], y[:200], labelled[:200], jnp.arange(64)
    state = jb.init(KEY, {"weights": jnp.zeros(9), "scales": jnp.zeros(8)}, query, sgd)
    return jb.step(KEY, state, lambda params, a, key: jb.local_bound(params, a, *data), query, sgd)[0]


CERTIFYING = {
    "kantorovich": jax.value_and_grad(lambda x, y, labelled: jb.kantorovich(x, x[:800]).upper),
    "repaired": certificate("svm-hinge", 3, form="repaired", design="chosen", label_smoothness=1.0),
    "network": certificate("mlp-hinge", form="repaired", design="sampled", complexity="monte-carlo"),
    "gaussian": certificate("gaussian-l1", form="repaired", design="sampled", shift=jb.MMD(1.0)),
    "noise-free": certificate("linear-l2", form="repaired", design="noise-free", label_smoothness=1.0),
    "pac-bayes": lambda x, y, labelled: jb.pac_bayes(jb.gibbs_losses(x[0], x, y).mean(), 1.0, 100).total,
}


@pytest.mark.parametrize("name", [*CERTIFYING, "joint", "select"])
def test_it_lowers_with_no_callback_and_certificates_at_full_precision(name):
    function = {**CERTIFYING, "joint": joint_step, "select": selection}[name]
    shapes = [
        jax.ShapeDtypeStruct(*spec)
        for spec in (((1500, 8), "float32"), ((1500,), "float32"), ((1500,), bool))
    ]
    text = jax.export.export(jax.jit(function), platforms=("tpu", "cuda"))(*shapes).mlir_module()
    assert not re.search(r"custom_call @\w*callback|stablehlo\.(send|recv)", text)
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products
    if name in CERTIFYING:
        assert [line for line in products if "[HIGHEST, HIGHEST]" not in line] == []
