"""Run the same work on whatever devices this process is given, and print the results as JSON."""

import gc
import json
import sys

import jax
import numpy as np
import optax

import jalbounds as jb


def results(place):
    """`place` puts an array with one entry a row on the devices."""
    points = np.random.default_rng(0).uniform(-0.4, 0.4, (5120, 6)).astype(np.float32)
    known, classes = np.arange(5120) % 200 == 0, (points[:, 0] > 0).astype(np.float32)
    x, y, labelled = place(points), place(classes), place(known)
    setting, key = jb.setting("svm-hinge"), jax.random.key(0)
    params = {"w": np.full(6, 0.3, np.float32), "b": 0.1}

    bracket = jb.kantorovich(x, points[:256])
    bound = jb.bound(setting, params, x, y, labelled, form="repaired", design="sampled")
    joint = jb.joint(setting, optax.sgd(0.5), 4, weights="free", max_candidates=64, max_rows=5120)
    _, history = joint.run(joint.init(key, x, y, labelled, max_labelled=32), x, y, labelled, steps=5)
    picks = jb.select(x, np.where(known, classes, np.nan), 5)
    return {
        "bracket": [float(bracket.lower), float(bracket.upper)],
        "bound": float(bound.total),
        "joint": np.asarray(history.total).tolist(),
        "picks": picks.indices.tolist(),
    }


def sharded(axis_type):
    mesh = jax.make_mesh((jax.device_count("cpu"),), ("rows",), (axis_type,), devices=jax.devices("cpu"))
    return lambda rows: jax.make_array_from_callback(
        rows.shape, jax.NamedSharding(mesh, jax.P("rows")), rows.__getitem__
    )


if __name__ == "__main__":
    gc.disable()
    address, process = f"127.0.0.1:{sys.argv[1]}", int(sys.argv[2])
    jax.config.update("jax_platforms", "cpu")
    jax.distributed.initialize(address, 2, process, coordinator_bind_address=address)
    found = results(sharded(jax.sharding.AxisType.Auto))
    print(json.dumps({**found, "devices": jax.device_count()}))
