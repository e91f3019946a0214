"""Hand a box and its runs to the pure placer: padded to a few sizes, and a large batch in parts."""

import jax
import numpy as np

from jalbounds.api.learner.inputs import Seed, as_key
from jalbounds.api.learner.model import LearnedModel
from jalbounds.api.learner.threads import one_blas_thread
from jalbounds.core.checks import is_traced, namespace
from jalbounds.core.numerics import bucket, in_default_floats, support
from jalbounds.core.pytrees import Array
from jalbounds.learning.machine import Precise
from jalbounds.learning.placing import STEPS, OtherRuns, place

_SMALL_BATCH, _LARGEST_PART, _FEWEST_OTHERS = 16, 64, 32


@one_blas_thread()
def place_runs(
    model: LearnedModel, size: int, seed: Seed, x: Array, failed: Array, running: Array, steps: int = STEPS
) -> tuple[Array, Array]:
    """Points of the model's box, and the shift without them and after each. The masks are of the rows `x`."""
    box, key, machine = model.box, as_key(seed), in_default_floats(model.machine)
    assert box is not None and isinstance(machine, Precise)
    room = _SMALL_BATCH if size <= _SMALL_BATCH else _LARGEST_PART
    others, found, shifts = other_runs(box.to_cube(x), failed, running, (size - 1) // room * room), [], []
    for part, done in enumerate(range(0, size, room)):
        count = min(size - done, room)
        placed = place(jax.random.fold_in(key, part), machine, box, others, count, steps, room)
        placed = placed if is_traced(placed) else jax.device_get(placed)
        found.append(placed.points[:count])
        shifts.append(placed.shifts[bool(part) : count + 1])
        if done + count < size:
            # The spare room is at the front, and moves to the back as it is filled.
            xp = namespace(placed, others)
            parts = (
                (others.points, placed.points),
                (others.real, np.ones(room, bool)),
                (others.failed, np.zeros(room, bool)),
            )
            others = OtherRuns(*(xp.concatenate([old[room:], new]) for old, new in parts))
    xp = namespace(found)
    return box.from_cube(xp.concatenate(found).astype(float)), xp.concatenate(shifts)


def other_runs(coordinates: Array, failed: Array, running: Array, spare: int = 0) -> OtherRuns:
    """The rows of either mask, behind at least so much `spare` room."""
    wanted, xp = failed | running, namespace(coordinates, failed, running)
    count = len(wanted) if is_traced(wanted) else int(wanted.sum())
    rows, real = (
        part[::-1] for part in support(xp.append(wanted, False), bucket(count + spare, _FEWEST_OTHERS))
    )
    points = xp.pad(coordinates, [(0, 1), (0, 0)])[rows]
    return OtherRuns(points, real, xp.append(failed, False)[rows] & real)
