import json

import numpy as np
import pytest
from scipy.stats import ttest_rel

import jalbounds as jb
from jalbounds.experiments.baselines import usual_strategies

X = np.random.default_rng(0).normal(size=(300, 5))
Y = np.where(X[:, 0] + X[:, 1] > 0, "yes", "no")


def first_rows(x, y, size):
    return np.flatnonzero(np.isnan(y))[:size]


def test_active_learning_beats_random_picks_on_a_separable_table():
    result = jb.compare(X, Y, batch_size=10, rounds=3, repeats=4, strategies={"mine": first_rows})
    assert result.labels.tolist() == [20, 30, 40]
    assert {errors.shape for errors in result.errors.values()} == {(4, 3)}
    assert result.relative("random") == (1, 0) and result.relative("jalbounds")[0] < 0.95
    assert 0.5 < result.relative("mine")[0] < 2
    assert json.loads(json.dumps(result.to_dict()))["strategies"]["jalbounds"]["relative"] < 1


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
