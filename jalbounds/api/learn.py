"""`learn`: a model from few labels."""

import numpy as np

from jalbounds.api.learner.model import LearnedModel
from jalbounds.api.learner.training import train_on_pool
from jalbounds.core.checks import require
from jalbounds.data.arrays import TableLike
from jalbounds.data.features.encoding import fit_encoding
from jalbounds.data.features.scaling import surveyed
from jalbounds.data.labels.missing import Mark
from jalbounds.data.labels.targets import as_targets
from jalbounds.data.large import LargeMatrix, Matrix, is_large


def learn(
    X: TableLike,
    y: TableLike,
    task: str | None = None,
    seed: int = 0,
    *,
    missing_label: Mark = None,
    encoder: str | None = None,
) -> LearnedModel:
    """Fit a kernel machine by descending the local bound. Rows without a label help too, for classes.

    Args:
        X: an array, a sparse matrix, a list of texts or a frame, which may hold categories, text and gaps.
        y: one entry a row, NaN or None where unlabelled; classes may be text.
        task: `"classification"` or `"regression"`; by default inferred.
        seed: for the rows that stand for a large pool.
        missing_label: one more value that means no label, such as -1; NaN to say that there is none.
        encoder: a sentence encoder for text, by its hub name or folder. By default TF-IDF.
    Returns: a `LearnedModel`, with `predict`, `predict_proba` or `predict_std`, `importances` and `save`.
    Raises: ValueError if no row has a label, a cell is infinite, or no column can serve as a feature.

    >>> X = np.linspace(0, 1, 30)[:, None]
    >>> learn(X, ["low"] + [None] * 28 + ["high"]).predict([[0.2], [0.9]]).tolist()
    ['low', 'high']
    """
    x: Matrix
    if is_large(X):
        x = LargeMatrix.of(X, "X", gaps=True)
        encoding, _ = fit_encoding(surveyed(x))
        x = x.then(encoding)
    else:
        encoding, x = fit_encoding(X, encoder=encoder)
    targets = as_targets(y, len(x), task, missing_label)
    require(
        targets.labelled.any(), "no row is labelled, so there is nothing to learn; select picks the first"
    )
    trained = train_on_pool(x, targets, np.random.default_rng(seed), each_column=encoding.each_column)
    return LearnedModel(targets.task, targets.classes, encoding, trained.machine)
