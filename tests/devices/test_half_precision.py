"""bfloat16 and float16 input gives what the same numbers give in float32."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jalbounds as jb

RNG, KEY, ADAM = np.random.default_rng(0), jax.random.key(0), optax.adam(0.1)
X = RNG.uniform(-0.5, 0.5, (600, 3))
LABELLED = np.arange(600) % 2 == 0
# The weights add up to more than float16 holds, and the counts to more than bfloat16 counts.
WEIGHTS = LABELLED * RNG.integers(200, 256, 600)
LINEAR, SVM = jb.setting("linear-l1"), jb.setting("svm-hinge")
PARAMS = {"w": np.float32([0.3, 0.2, 0.1]), "b": np.float32(0.0)}


def joint(x, y, classes, weights, like):
    optimiser = jb.joint(SVM, ADAM, 3, weights="free", max_candidates=16)
    return optimiser.step(optimiser.init(KEY, x, classes, LABELLED), x, classes, LABELLED)[1]


def model_and_ranges(x, y, classes, weights, like):
    results = []
    for name, labels in [("mlp-hinge", classes), ("gaussian-l1", y), ("logistic-log", classes)]:
        setting = jb.setting(name, x_max=like(0.9), y_max=like(0.7))
        params = jax.tree.map(like, setting.init(KEY, 3))
        options = {"form": "repaired", "design": "sampled", "delta": like(0.05)}
        results.append((jb.bound(setting, params, x, labels, LABELLED, **options), setting.project(params)))
    return results


CALLS = {
    "bound": lambda x, y, classes, weights, like: (
        jb.bound(SVM, PARAMS, x, classes, LABELLED, weights, form="repaired", design="chosen"),
        jb.bound(LINEAR, PARAMS, x, y, LABELLED, counts=weights, form="repaired", design="sampled"),
        jb.envelope_bound(y, x, y, LABELLED, label_smoothness=like(2.0), y_max=like(0.7)),
    ),
    "terms": lambda x, y, classes, weights, like: (
        jb.fit(SVM, x, classes, weights, key=KEY, steps=5),
        jb.empirical_risk(LINEAR, PARAMS, x, y, weights),
        jb.rademacher(SVM, x, weights, key=KEY, n_signs=4, delta=like(0.05)),
        jb.confidence(like(300.0), delta=like(0.05)),
    ),
    "distances": lambda x, y, classes, weights, like: (
        jb.mmd(x, x[:9], weights),
        jb.total_variation(weights, classes),
        jb.kantorovich(x, x[:9], weights).converged,
    ),
    "pac-bayes": lambda x, y, classes, weights, like: (
        jb.gibbs_losses(x[0], x, classes),
        jb.gaussian_kl(x[0], x[1]),
        jb.pac_bayes(like(0.1), like(3.0), like(300.0), delta=like(0.05), max_loss=like(0.7)),
        jb.adaptive_pac_bayes(like(0.1), like(3.0), like(300.0), max_weight=like(1.3), max_loss=like(0.7)),
    ),
    "joint": joint,
    "model and ranges": model_and_ranges,
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_half_precision_gives_the_result_of_the_same_numbers_in_float32(name, dtype):
    def results(final):
        def like(values):
            return jnp.asarray(values, dtype).astype(final)

        return CALLS[name](*map(like, (X, X[:, 0], X[:, 0] > 0, WEIGHTS)), like)

    found = results(dtype)
    chex.assert_tree_all_finite(found)
    chex.assert_trees_all_close(found, results(jnp.float32), rtol=2e-5, atol=1e-6)
