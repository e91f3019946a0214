"""The model that `evaluate` fits when no setting is named: linear in features that use no labels."""

import dataclasses
from collections.abc import Callable

import numpy as np

from jalbounds.inputs.scaling import standardise, tame

_LANDMARKS = 128
_BLOCK_ROWS = 16_384
_SOFTMAX_PENALTY = 0.2
_RIDGE_PENALTIES = np.logspace(-4, 2, 13)


@dataclasses.dataclass(frozen=True)
class KernelFeatures:
    """Each pool row as its columns, a constant and Nyström features of a Gaussian kernel."""

    points: np.ndarray
    landmarks: np.ndarray
    whitener: np.ndarray
    unit_length: bool

    @classmethod
    def of(
        cls, x: np.ndarray, rng: np.random.Generator, *, unit_length: bool, each_column: bool
    ) -> "KernelFeatures":
        scaled = standardise(tame(x, each_column=each_column), each_column=each_column)
        # arcsinh draws in heavy tails, which would otherwise set the scale of their column.
        points = standardise(np.arcsinh(scaled), each_column=each_column) / np.float32(np.sqrt(x.shape[1]))
        landmarks = points[rng.choice(len(x), min(_LANDMARKS, len(x)), replace=False)].astype(float)
        values, vectors = np.linalg.eigh(_kernel(landmarks, landmarks))
        return cls(points, landmarks, vectors / np.sqrt(values + 1e-4), unit_length)

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        points = self.points[rows].astype(float)
        curved = _kernel(points, self.landmarks) @ self.whitener
        features = np.hstack([points, np.full((len(points), 1), 0.5), curved])
        return features / np.linalg.norm(features, axis=1, keepdims=True) if self.unit_length else features

    def apply(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """`function` of every row's features, a block at a time so that memory stays small."""
        starts = range(0, len(self.points), _BLOCK_ROWS)
        return np.concatenate([function(self[start : start + _BLOCK_ROWS]) for start in starts])


def fit_softmax(features: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Penalised multinomial regression: one column of weights for each class seen, and those classes."""
    classes, positions = np.unique(labels, return_inverse=True)
    if len(classes) == 1:
        # A rival that no row has: the model then predicts the one class, and margins still exist.
        classes = np.append(classes, -1)
    return softmax_weights(features, np.eye(len(classes))[positions], _SOFTMAX_PENALTY), classes


def softmax_weights(features: np.ndarray, wanted: np.ndarray, penalty: float | np.ndarray) -> np.ndarray:
    """Minimise the log loss on the one-hot rows `wanted`, plus `Σ penalty·weights²/2`."""
    from scipy.special import log_softmax

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(features @ weights, axis=1)
        value = np.sum(penalty * weights**2) / 2 - np.sum(wanted * logs)
        return value, penalty * weights + features.T @ (np.exp(logs) - wanted)

    return minimise(objective, np.zeros((features.shape[1], wanted.shape[1])))


def fit_ridge(features: np.ndarray, targets: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Ridge regression with the penalty that has the least leave-one-out error. It predicts in [−1, 1]."""
    centre = targets.mean()
    left, singular, right = np.linalg.svd(features, full_matrices=False)
    projected = left.T @ (targets - centre)
    kept = singular**2 / (singular**2 + _RIDGE_PENALTIES[:, None])
    residuals = (targets - centre - (kept * projected) @ left.T) / (1 - kept @ (left**2).T)
    penalty = _RIDGE_PENALTIES[np.abs(residuals).mean(axis=1).argmin()]
    weights = right.T @ (singular / (singular**2 + penalty) * projected)
    return lambda rows: np.clip(centre + rows @ weights, -1.0, 1.0)


def minimise(objective: Callable[[np.ndarray], tuple[float, np.ndarray]], start: np.ndarray) -> np.ndarray:
    """L-BFGS on a function that returns its value and its gradient."""
    from scipy.optimize import minimize

    def flat(vector: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(vector.reshape(start.shape))
        return float(value), np.asarray(gradient, dtype=float).ravel()

    found = minimize(flat, start.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": 200, "ftol": 1e-6})
    return found.x.reshape(start.shape)


def _kernel(points: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    squared = np.sum(points**2, axis=1)[:, None] + np.sum(landmarks**2, axis=1) - 2 * points @ landmarks.T
    return np.exp(-squared)
