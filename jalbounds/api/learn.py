"""`learn`: a model from few labels."""

from jalbounds.api.learner.fitting import Learner
from jalbounds.api.learner.inputs import Seed, shared, traced_rows
from jalbounds.api.learner.model import LearnedModel
from jalbounds.api.learner.runs import has_several_outputs, read_runs
from jalbounds.api.learner.sources import read_with_source
from jalbounds.api.learner.surrogates import fit_runs
from jalbounds.core.box import Box
from jalbounds.core.checks import checked, is_traced, require
from jalbounds.core.pytrees import Params
from jalbounds.core.tasks import REGRESSION
from jalbounds.data.arrays import TableLike
from jalbounds.data.labels.missing import Mark
from jalbounds.data.reader import read_features
from jalbounds.learning.user_kernel import KernelFunction

_NO_LABEL = "no row is labelled, so there is nothing to learn; select picks the first"


@checked
def learn(
    X: TableLike,
    y: TableLike | None,
    task: str | None = None,
    seed: Seed = 0,
    *,
    missing_label: Mark = None,
    encoder: str | None = None,
    n_classes: int | None = None,
    max_labels: int | None = None,
    kernel: KernelFunction | None = None,
    params: Params = None,
    gradients: TableLike | None = None,
    within: Box | None = None,
    source: tuple[TableLike, TableLike] | None = None,
) -> LearnedModel:
    """Fit a kernel machine by descending the local bound. Rows without a label help too, for classes.

    It interpolates quantities if their evidence shows no noise. It works under `jit`, `grad` and `vmap`, in
    `X`, `y`, `seed`, `kernel`, `params` and `gradients`.

    Args:
        X: an array, a sparse matrix, a list of texts or a frame, which may hold categories, text and gaps.
        y: one entry a row, NaN or None where unlabelled; classes may be text. Quantities may have more
            axes, for a vector or a field.
        task: `"classification"` or `"regression"`; by default inferred, unless `y` is traced.
        seed: a number or a key, for the rows that stand for a large pool.
        missing_label: one more value that means no label, such as -1; NaN to say that there is none.
        encoder: a sentence encoder for text, by its hub name or folder. By default TF-IDF.
        n_classes: says that the classes are the numbers from 0 to one less. Traced classes need it.
        max_labels: the most rows that have a label. Traced labels need it, and it sets their cost.
        kernel: your own, from `(n, d)` and `(m, d)` rows to their `(n, m)` matrix. If it is a pytree, its
            floats are learned.
        params: the kernel's parameters, as `model.params` gives them, to keep in place of learning them.
        gradients: the derivatives of `y` by the columns of `X`: the shape of `y`, and then one entry for each
            column. NaN where unknown.
        within: the `Box` that the rows are runs from, so that its ranges and log scales are used.
        source: `(X_old, y_old)`, labelled rows from another population. The labels in `y` show how far to
            trust them. `y` may then be None.
    Returns: a `LearnedModel`, with `predict`, `predict_proba` or `predict_std`, `importances` and `save`.
    Raises: ValueError if no row has a label, a cell is infinite, or no column can serve as a feature. If the
        fault is in traced input, the model predicts NaN.

    >>> import numpy as np
    >>> X = np.linspace(0, 1, 30)[:, None]
    >>> learn(X, ["low"] + [None] * 28 + ["high"]).predict([[0.2], [0.9]]).tolist()
    ['low', 'high']
    """
    if gradients is not None or within is not None or has_several_outputs(y, task):
        require(source is None, "source does not go with a box, gradients or several outputs; leave it out")
        is_plain = task in (None, REGRESSION.name) and n_classes is None
        require(is_plain, "gradients and a box go with quantities, and not with classes")
        encoding, runs = read_runs(X, y, gradients, within, missing_label)
        require(runs.labelled.any(), _NO_LABEL)
        options = {"box": within, "kernel": kernel, "max_labels": max_labels, "params": params}
        return fit_runs(runs, encoding, seed, **options)[0]
    encoding, x = traced_rows(X) if is_traced(X) else read_features(X, encoder=encoder)
    targets, old = read_with_source(y, len(x), source, encoding, task, missing_label, n_classes, max_labels)
    require(old is not None or targets.labelled.any(), _NO_LABEL)
    require(old is None or params is None, "params do not go with a source; leave them out")
    learner = Learner.of(x, targets.task, seed, each_column=encoding.each_column, kernel=kernel, source=old)
    return learner.fit(x, targets, shared(encoding), max_labels=max_labels, params=params)[0]
