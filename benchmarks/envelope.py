"""Chosen runs of a noise-free simulator against random ones. Run `python -m benchmarks.envelope`.

The simulator gives the range of a projectile, v²·sin(2θ)/g metres, for speeds of 20 to 30 m/s and angles of
15° to 75°. The pool is 2,000 such inputs, scaled to the unit square.
"""

import numpy as np

from jalbounds.api.evaluate import evaluate
from jalbounds.api.select import select
from jalbounds.integrations.experiments.report import print_header, print_row

GRAVITY, SLOWEST, FASTEST = 9.81, 20.0, 30.0
FLATTEST, STEEPEST = np.radians([15, 75])
RANGE = (SLOWEST**2 / 2 / GRAVITY, FASTEST**2 / GRAVITY)
# The gradient's length is largest at top speed and at either end of the angles, where sin 2θ = 1/2.
SMOOTHNESS = np.hypot(FASTEST * (FASTEST - SLOWEST), FASTEST**2 * 3**0.5 * (STEEPEST - FLATTEST)) / GRAVITY
SEEDS = 10


def simulate(x: np.ndarray) -> np.ndarray:
    speed, angle = SLOWEST + (FASTEST - SLOWEST) * x[:, 0], FLATTEST + (STEEPEST - FLATTEST) * x[:, 1]
    return speed**2 * np.sin(2 * angle) / GRAVITY


def bound_and_error(x: np.ndarray, rows: np.ndarray) -> tuple[float, float]:
    y = np.full(len(x), np.nan)
    y[rows] = simulate(x[rows])
    report = evaluate(
        x, y, task="regression", design="noise-free", label_smoothness=SMOOTHNESS, y_range=RANGE
    )
    assert report.guarantee == "conditional"
    return report.bound, np.abs(report.predictions - simulate(x)).mean()


def compare(runs: int, seed: int) -> tuple[float, float, float, float]:
    """The bound and the true mean absolute error for chosen runs, and then for random ones."""
    rng = np.random.default_rng(seed)
    x = rng.random((2000, 2))
    chosen = select(x, np.full(len(x), np.nan), runs, task="regression", seed=seed).indices
    return *bound_and_error(x, chosen), *bound_and_error(x, rng.choice(len(x), runs, replace=False))


def main() -> None:
    print(f"λ = {SMOOTHNESS:.1f}; with no runs the bound is {(RANGE[1] - RANGE[0]) / 2:.1f} m.\n")
    print_header("runs", "chosen: bound", "true error", "random: bound", "true error", "chosen is lower")
    for runs in (16, 32, 64, 128):
        found = np.array([compare(runs, seed) for seed in range(SEEDS)])
        lower = np.sum(found[:, 0] < found[:, 2])
        print_row([runs, *(f"{mean:.2f}" for mean in found.mean(axis=0)), f"{lower} of {SEEDS}"])


if __name__ == "__main__":
    main()
