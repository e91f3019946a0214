"""What does a source cost in time and memory? Run `python -m benchmarks.source_cost IMAGES_FOLDER`."""

import argparse
import pathlib
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
import numpy as np

import jalbounds as jb
from benchmarks import processes, shifts, source_peers
from jalbounds.api.networks import adapting, prior
from jalbounds.integrations.experiments.report import print_header, print_machine, print_row
from jalbounds.integrations.networks import from_linen

_RUN = """
from benchmarks import shifts, source
source.ours(shifts.images({folder!r}, "rotated", 0), 300, 0)
"""
_LARGE = """
import numpy as np
from benchmarks import shifts, source
from jalbounds.integrations.experiments.replay import Dataset
rng = np.random.default_rng(0)
def rows(count, offset):
    x = rng.standard_normal((count, 196), np.float32)
    return Dataset(x + offset, x[:, :10].argmax(1), "classification")
source.ours(shifts.Shift(rows(100_000, 0), rows(100_000, 1), rows(1000, 1)), 300, 0, steps=2300)
"""


def step_seconds(shift: shifts.Shift, *, with_source: bool) -> dict[bool, float]:
    """By whether the step has candidates. It reads 128 sites and 128 rows of the pool, or else 256 rows."""
    module, name = (adapting, "adaptation_step") if with_source else (prior, "prior_step")
    step, (old, pool, _) = getattr(module, name), vars(shift).values()
    options = {"source": (old.x, old.y)} if with_source else {"batch_size": 256}
    with mock.patch.object(module, name, side_effect=step) as calls:
        model, key = from_linen(source_peers.network_for(shift), pool.x), jax.random.key(0)
        jb.train_certified(
            model,
            pool.x,
            pool.y.__getitem__,
            budget=600,
            n_classes=10,
            key=key,
            steps=20,
            rounds=2,
            **options,
        )
    picks = {bool(call.kwargs.get("candidates")): call for call in calls.call_args_list}
    return {kind: _median_seconds(step, call) for kind, call in picks.items()}


def _median_seconds(step: Callable, given: Any) -> float:
    times = []
    for _ in range(500):
        began = time.perf_counter()
        jax.block_until_ready(step(*given.args, **given.kwargs))
        times.append(time.perf_counter() - began)
    return float(np.median(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images")
    folder = str(pathlib.Path(parser.parse_args().images).resolve())
    print_machine()
    print_header("job", "cost")
    own, plain = (step_seconds(shifts.images(folder, "rotated", 0), with_source=one) for one in (True, False))
    for picks, seconds in sorted(own.items()):
        cost = f"{1e3 * seconds:.2f} ms / {1e3 * plain[False]:.2f} ms = {seconds / plain[False]:.1f}"
        print_row([f"a step{' that picks' * picks}, over a plain step on as many rows", cost])
    for job, code in {
        "300 labels, rotated": _RUN.format(folder=folder),
        "100,000 rows of each": _LARGE,
    }.items():
        with tempfile.TemporaryDirectory() as scratch:
            print_row([job, processes.cost(["-c", code], pathlib.Path(scratch))])


if __name__ == "__main__":
    main()
