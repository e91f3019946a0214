import json

import numpy as np
import pytest
from scipy.stats import ttest_rel

import jalbounds as jb
from jalbounds.integrations.experiments.baselines import usual_strategies

X = np.random.default_rng(0).normal(size=(300, 5))
Y = np.where(X[:, 0] + X[:, 1] > 0, "yes", "no")


def first_rows(x, y, size):
    return np.flatnonzero(np.isnan(y))[:size]


def test_active_learning_beats_random_picks_on_a_separable_table():
    # One replay's ratio has a standard deviation of 0.25, so a few of them would show nothing.
    result = jb.compare(X, Y, batch_size=20, rounds=2, repeats=16, strategies={"mine": first_rows})
    assert result.labels.tolist() == [40, 60]
    assert {errors.shape for errors in result.errors.values()} == {(16, 2)}
    ratio, error = result.relative("jalbounds")
    assert result.relative("random") == (1, 0) and ratio + 3 * error < 1
    assert result.curve("jalbounds")[0][-1] < 0.7 * result.curve("random")[0][-1]
    assert "jalbounds does better" in str(result)
    assert json.loads(json.dumps(result.to_dict()))["strategies"]["jalbounds"]["relative"] == ratio
    # The pool is shuffled, so its first rows are random picks too.
    ratio, error = result.relative("mine")
    assert abs(ratio - 1) < 3 * error < 0.3


def test_regression_errors_are_in_the_users_units():
    small, large = (jb.compare(X, scale * X[:, 0], rounds=1, repeats=2) for scale in (1, 1024))
    assert "margin" not in small.errors
    np.testing.assert_allclose(large.errors["jalbounds"], 1024 * small.errors["jalbounds"])


def test_a_difference_within_noise_is_called_so():
    ours, random = np.random.default_rng(1).uniform(0.1, 0.2, (2, 5, 1))
    assert ttest_rel(ours, random).pvalue > 0.05
    errors = {"jalbounds": ours, "random": ours + random}
    assert "jalbounds does better" in str(jb.Comparison("regression", np.array([5]), errors))
    assert "within noise" in str(
        jb.Comparison("regression", np.array([5]), {"jalbounds": ours, "random": random})
    )


def test_every_strategy_copes_with_identical_rows_and_one_class():
    y = np.where(np.arange(200) < 5, 0.0, np.nan)
    for strategy in usual_strategies("classification", 0).values():
        rows = strategy(np.zeros((200, 5)), y, 6)
        assert len(set(rows)) == 6 and min(rows) >= 5


@pytest.mark.parametrize(
    ("y", "options", "cause"),
    [
        ([*Y[:-1], None], {}, "row 299 has none"),
        (Y, {"rounds": 30}, "pool has 200"),
        (Y, {"repeats": 1}, "repeats"),
        (Y, {"strategies": {"random": first_rows}}, "is taken"),
        (Y, {"rounds": 1, "strategies": {"stuck": lambda x, y, size: range(size)}}, "distinct unlabelled"),
    ],
)
def test_bad_input_names_its_cause(y, options, cause):
    with pytest.raises(ValueError, match=cause):
        jb.compare(X, y, **options)
