import warnings

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest

import jalbounds as jb
from jalbounds.data.labels.targets import as_targets

X = np.random.default_rng(0).normal(size=(200, 5))
CLASSES = (X[:, 0] > 0).astype(int)
KNOWN = np.arange(200) < 30
Y, MARKED = np.where(KNOWN, CLASSES, np.nan), np.where(KNOWN, CLASSES, -1)
CODES = [10**17 + 1, 10**17 + 2, 10**17 + 3]


@pytest.mark.parametrize(
    ("y", "mark"),
    [
        (np.array([0, 1, -1]), -1.0),
        ([0.0, 1.0, -1.0], -1),
        (np.array([0, 1, -1]), "-1"),
        (np.array(["a", "b", "-1"]), -1),
        (["a", "b", -1.0], -1),
        (["01", "1.5", "1"], 1),
        ([0.5, 1.5, "NA"], "NA"),
        (["yes", "no", "Unsure. "], "unsure"),
        (["0.5", "1.5", "-999.90"], -999.9),
        (pd.Series(["a", "b", pd.NA]), "?"),
        (np.float32([0.5, 1.5, -999.9]), -999.9),
        (np.uint8([0, 1, 255]), 255),
        ([0.5, 1.5, np.inf], np.inf),
    ],
)
def test_a_stated_mark_means_no_label(y, mark):
    assert as_targets(y, 3, None, mark).labelled.tolist() == [True, True, False]


@pytest.mark.parametrize("y", [[0, 1, -1], [-1, -1], [0, -1], ["a", "-1"], ["a", -1], [0.5, -1, -1]])
def test_a_minus_one_that_may_be_a_mark_is_named(y):
    with pytest.warns(UserWarning, match=r"missing_label=-1.*--missing -1.*missing_label=np.nan"):
        assert as_targets(y, len(y), "regression" if 0.5 in y else "classification").suspect
    assert not as_targets(y, len(y), "classification", np.nan).suspect


@pytest.mark.parametrize("y", [[1, -1], ["+1", "-1"], [0, -1, None], [-2, -1], [0.5, -1], [-0.5, -1, -1]])
def test_a_minus_one_that_is_plainly_a_label_is_not(y):
    with warnings.catch_warnings(action="error"):
        assert not as_targets(y, len(y)).suspect


def test_every_entry_point_takes_the_mark():
    np.testing.assert_array_equal(
        jb.select(X, MARKED, 4, missing_label=-1).indices, jb.select(X, Y, 4).indices
    )
    assert jb.evaluate(X, MARKED, design="sampled", missing_label=-1) == jb.evaluate(X, Y, design="sampled")
    with pytest.raises(ValueError, match="row 30 has none"):
        jb.compare(X, MARKED, missing_label=-1)
    with pytest.raises(ValueError, match="no label"):
        jb.score_strategies(X, MARKED, {"late": [29, 30]}, missing_label=-1)


def test_an_unstated_minus_one_is_never_certified_and_explains_a_refusal():
    with pytest.warns(UserWarning, match="-1"):
        report = jb.evaluate(X, MARKED, task="classification", design="sampled")
    assert report.guarantee == "conditional" and any("-1" in premise for premise in report.assumptions)
    with pytest.raises(ValueError, match=r"0 unlabelled rows.*missing_label=-1"):
        jb.select(X, np.where(KNOWN, 1, -1), 4)


@pytest.mark.parametrize(
    "y",
    [
        [*CODES, None],
        [*CODES, np.nan],
        [*map(np.int64, CODES), np.nan],
        np.ma.masked_equal([*CODES, 0], 0),
        pd.Series([*CODES, None], dtype="Int64"),
        pd.array([*CODES, None], dtype="Int64"),
        pd.DataFrame({"y": pd.array([*CODES, None], dtype="Int64")}),
        pd.Series(pd.Categorical.from_codes([0, 1, 2, -1], CODES)),
        pl.Series([*CODES, None]),
        pl.DataFrame({"y": [*CODES, None]}),
    ],
)
def test_long_codes_stay_apart(y):
    assert as_targets(y, 4).classes == tuple(CODES)


@pytest.mark.parametrize("classes", [[0.0, *CODES], [-5, 2**63 + 1, 2**63 + 2], ["01", "1", "10", "1e1"]])
def test_predictions_name_the_very_classes_given(classes):
    y = [classes[row % len(classes)] for row in range(30)] + [None] * 170
    assert set(jb.evaluate(X, y, design="sampled").predictions.tolist()) == set(classes)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_narrow_floats_work(dtype):
    x, y, chances = (jnp.asarray(part, dtype) for part in (X, Y, 1 / (1 + np.exp(-X[:, 0]))))
    wide = jb.select(np.float32(x), Y, 4, probabilities=np.float32(chances)).indices
    np.testing.assert_array_equal(jb.select(x, y, 4, probabilities=chances).indices, wide)
    assert jb.evaluate(x, y, design="sampled") == jb.evaluate(np.float32(x), Y, design="sampled")
    assert as_targets(list(y[28:32]), 4).labelled.tolist() == [True, True, False, False]


@pytest.mark.parametrize("limit", [{"y_range": (0, 5)}, {"y_max": 5}])
def test_a_range_of_labels_means_regression(limit):
    assert jb.evaluate(X, Y + (X[:, 1] > 0), design="sampled", **limit).task == "regression"
