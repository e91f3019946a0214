"""Fit the learner to rows that have been read, and pick with it."""

import math

import numpy as np

from jalbounds.api.learner.model import LearnedModel
from jalbounds.api.learner.picking import fill_batch
from jalbounds.api.learner.shortlist import Pool
from jalbounds.api.learner.training import LeftOut, train_on_pool
from jalbounds.data.features.encoding import Encoding
from jalbounds.data.labels.targets import Targets
from jalbounds.data.large import Matrix


def fit_model(encoding: Encoding, x: Matrix, targets: Targets, seed: int) -> tuple[LearnedModel, LeftOut]:
    """The model of a pool's labels, and how it foretells each of them from the others."""
    trained = train_on_pool(x, targets, np.random.default_rng(seed), each_column=encoding.each_column)
    return LearnedModel(targets.task, targets.classes, encoding, trained.machine), trained.left_out


def pick_rows(
    model: LearnedModel, x: Matrix, labelled: np.ndarray, allowed: np.ndarray, size: int, seed: int
) -> np.ndarray:
    """Positions of `size` of the `allowed` rows, the most useful first."""
    pool = Pool(x, labelled, allowed, np.ones(len(x)))
    return fill_batch(model.machine, pool, size, math.inf, np.random.default_rng(seed)).rows
