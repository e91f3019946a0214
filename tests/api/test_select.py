import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.special
from scipy.spatial.distance import cdist, pdist

import jalbounds as jb
from jalbounds.learning import fitting, picking, shortlist

Z = np.random.default_rng(0).normal(size=(200, 5))
CLASSES = (Z[:, 0] > 0) + (Z[:, 1] > 0.5).astype(float)
KNOWN = np.arange(200) < 30
Y = np.where(KNOWN, Z[:, 0] > 0, np.nan)
QUANTITIES = np.where(KNOWN, np.sin(Z[:, 0]), np.nan)
BOTH_TASKS = pytest.mark.parametrize("task", ["classification", "regression"])


def picks(*arguments, **options):
    return jb.select(*arguments, **options).indices.tolist()


@pytest.mark.parametrize(("y", "task"), [(Y, "classification"), (QUANTITIES, "regression")])
def test_the_result(y, task):
    found = jb.select(Z, y, 8)
    assert (found.task, found.design) == (task, "adaptive")
    assert len(set(found.indices)) == 8 and not KNOWN[found.indices].any()
    assert (found.scores > 0).all() and (np.diff(found.scores) <= 0).all() and found.scores.sum() < 1
    assert found.q.shape == (200,) and found.q.sum() == pytest.approx(1) and not found.q[KNOWN].any()


def test_classes_are_sought_near_the_boundary_and_apart():
    margins = Z @ [1, 1, -1, 0, 0]
    chosen = Z[rows := picks(Z, np.where(KNOWN, margins > 0, np.nan), 10)]
    assert np.abs(margins[rows]).mean() < 0.6 * np.abs(margins).mean()
    assert pdist(chosen).min() > np.quantile(pdist(Z), 0.002)


@pytest.mark.parametrize("y", [Y, QUANTITIES, None])
def test_the_terms_before_and_after_differ_by_what_the_scores_say(y):
    found = jb.select(Z, y, 8)
    assert found.before.guarantee == found.after.guarantee == "indicative"
    assert found.after.shift == pytest.approx(float(found.before.shift) * (1 - found.scores.sum()), rel=0.02)
    assert (found.after.risk, found.after.complexity) == (found.before.risk, found.before.complexity)
    assert 0 < found.after.shift < found.before.shift


@pytest.mark.parametrize("y", [Y, QUANTITIES])
def test_the_gradients_batch_gains_what_the_greedy_batch_does(y, monkeypatch):
    shares, choose = [], picking._choose

    def compared(shift, real, prices, count, room, search):
        found = choose(shift, real, prices, count, room, search)
        drawn = np.random.default_rng(0).permutation(len(real)) < count
        best, random = (shift.greedy(rows, prices, room)[1][:count].sum() for rows in (real, drawn))
        shares.extend([found[1].sum() / best, random / best])
        return found

    monkeypatch.setattr(picking, "_choose", compared)
    jb.select(Z, y, 10)
    assert shares[0] > max(0.9, shares[1] + 0.03)


def test_the_papers_bound_is_one_argument_away():
    found = jb.select(Z, Y, 4, bound="paper", skip=np.arange(100, 200))
    assert len(set(found.indices)) == 4 and ((found.indices >= 30) & (found.indices < 100)).all()
    assert found.q.sum() == pytest.approx(1) and not found.q[100:].any() and not found.q[KNOWN].any()
    assert found.after.total < found.before.total and found.after.complexity > 0 and found.after.shift > 0


@BOTH_TASKS
def test_with_no_labels_each_cluster_gets_a_row(task):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        cluster = rng.permutation(np.repeat(np.arange(4), [110, 50, 25, 15]))
        centres = 20 * (np.eye(5)[:4] if seed % 2 else np.arange(4)[:, None] * np.eye(5)[0])
        found = jb.select((centres[cluster] + Z) * [1, 1, 1e-3, 1, 1e3], None, 4, task=task, seed=seed)
        assert sorted(cluster[found.indices]) == [0, 1, 2, 3] and found.design == "chosen"


@BOTH_TASKS
def test_repeated_rows(task):
    found = picks(np.tile(Z[:4], (5, 1)), [None] * 20, 6, task=task)
    assert len(set(found)) == 6 and {row % 4 for row in found[:4]} == {0, 1, 2, 3}
    same = jb.select(np.ones((200, 5)), Y, 5, task=task)
    assert len(set(same.indices)) == 5 and np.isfinite(same.scores).all() and same.q.sum() == pytest.approx(1)


def test_ten_rounds_of_five_take_each_of_fifty_rows_once_as_classes_appear():
    y, order = np.full(50, np.nan), []
    for turn in range(10):
        order += picks(Z[:50], y, 5, task="classification")
        y[order[-5:]] = np.minimum(CLASSES[order[-5:]], turn // 2)
    assert sorted(order) == list(range(50))


def test_growing_rounds_compile_a_few_times():
    def compiled():
        return sum(one.__wrapped__._cache_size() for one in (fitting._fit, picking._choose))

    y, before = np.full(200, np.nan), compiled()
    for turn in range(12):
        rows = picks(Z, y, 10 + turn, task="classification")
        y[rows] = CLASSES[rows]
    assert compiled() - before <= 3


def test_a_large_batch_takes_one_descent_and_leaves_no_part_of_the_pool_out(monkeypatch):
    x, descents = np.random.default_rng(0).uniform(size=(2000, 2)), []
    y = np.where(np.arange(2000) < 30, np.sin(9 * x).sum(axis=1), np.nan)
    choose = picking._choose
    monkeypatch.setattr(picking, "_choose", lambda *given: descents.append(1) or choose(*given))
    found = jb.select(x, y, 200)
    assert len(descents) == 1 and len(set(found.indices) - set(range(30))) == 200
    assert 0 < found.after.shift < found.before.shift and (np.diff(found.scores) <= 0).all()
    picked, drawn = (cdist(x, x[[*range(30), *rows]]).min(axis=1) for rows in (found.indices, range(30, 230)))
    assert picked.mean() < 0.9 * drawn.mean() and picked.max() < drawn.max()


@pytest.mark.parametrize("x", [Z, np.ones((200, 5))])
def test_a_large_batch_may_take_every_row(x):
    assert sorted(jb.select(x, QUANTITIES, 170).indices) == list(range(30, 200))


def test_a_batch_of_several_parts_with_too_many_sites(monkeypatch):
    monkeypatch.setattr(shortlist, "_LARGEST_PART", 32)
    monkeypatch.setattr(shortlist, "_MOST_SITES", 40)
    found = jb.select(Z, QUANTITIES, 170)
    assert sorted(found.indices) == list(range(30, 200)) and found.q.sum() == pytest.approx(1)


@pytest.mark.parametrize("names", [["cat", "dog", "NA"], [2, 4, 9], [9, 2, 4]])
def test_the_names_of_classes_do_not_matter(names):
    named = [names[int(code)] if known else None for code, known in zip(CLASSES, KNOWN, strict=True)]
    wanted = picks(Z, np.where(KNOWN, CLASSES, np.nan), 8, task="classification")
    assert picks(Z, named, 8, task="classification") == wanted


def test_whole_numbers_that_could_be_either_get_a_warning():
    with pytest.warns(UserWarning, match="classes or quantities"):
        assert jb.select(Z, np.where(KNOWN, CLASSES, np.nan), 2).task == "classification"


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OnlyArray:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


def test_frames_and_foreign_arrays_give_the_arrays_positions():
    index = np.random.default_rng(1).integers(50, size=200)
    text = [None if np.isnan(label) else "ab"[int(label)] for label in Y]
    inputs = [
        (pd.DataFrame(Z, index=index), pd.Series(text, index=index)),
        (pd.DataFrame(Z).convert_dtypes(), pd.Series(Y).astype("Int64")),
        (pd.DataFrame(Z), pd.Series(text, dtype="category")),
        (pl.DataFrame(Z), pl.Series(text)),
        (OnlyDLPack(Z), OnlyDLPack(Y)),
        (OnlyArray(Z), OnlyArray(Y)),
        (Z.tolist(), text),
        (Z * 1e200, np.array([label or "" for label in text])),
        (Z * 1e-200, np.ma.array((Z[:, 0] > 0).astype(int), mask=~KNOWN)),
        (Z * [1, 1000, 1, 1e-3, 1] + 1e4, Y),
    ]
    for X, y in inputs:
        assert picks(X, y, 8) == picks(Z, Y, 8)
    assert picks(OnlyDLPack(Z), Y, 8, embeddings=OnlyDLPack(Z), standardise=True) == picks(Z, Y, 8)


def test_the_same_seed_gives_the_same_picks_in_another_process():
    code = (
        "import numpy as np, jalbounds as jb; Z = np.random.default_rng(0).normal(size=(900, 5));"
        "y = np.where(np.arange(900) < 30, np.where(Z[:, 0] > 0, 'a', 'b'), None);"
        "found = jb.select(Z, y, 8, seed=7).indices.tolist()"
    )
    here = {}
    exec(code, here)
    there = subprocess.run([sys.executable, "-c", code + "; print(found)"], capture_output=True, text=True)
    assert there.stdout.strip() == str(here["found"])


def test_skipped_rows_are_not_picked():
    first = picks(Z, Y, 8)
    found = jb.select(Z, Y, 8, skip=first)
    assert not set(first) & set(found.indices) and not found.q[first].any()
    assert picks(Z, Y, 8, skip=np.isin(np.arange(200), first)) == found.indices.tolist()


@pytest.mark.parametrize(
    "model",
    [
        {"probabilities": 1 / (1 + np.exp(-5 * Z[:, 3]))},
        {"probabilities": scipy.special.softmax(5 * Z[:, 3:4] * [0, 1, 0] - [0, 0, 9], axis=1)},
        {"predictions": np.where(Z[:, 3] > 0, "yes", "no")},
        {"predictions": Z[:, 3:4] > np.linspace(-0.4, 0.4, 7)},
    ],
    ids=["binary", "three classes", "one model", "an ensemble"],
)
def test_a_users_classifier_steers_picks_to_its_own_boundary(model):
    assert np.abs(Z[picks(Z, Y, 8, **model), 3]).mean() < 0.5 * np.abs(Z[:, 3]).mean()


def test_a_users_regression_models_steer_picks():
    unsure = np.where(Z[:, 2:3] > 0.5, [-1.0, 0.0, 1.0], 0.0)
    assert (Z[picks(Z, QUANTITIES, 6, predictions=unsure), 2] > 0.5).all()
    spike = np.isin(np.arange(200), np.arange(100, 112))
    assert spike[picks(Z, QUANTITIES, 3, predictions=spike * 1.5)].any()


def test_embeddings_replace_the_rows_and_cosine_ignores_lengths():
    assert picks(["some text"] * 200, None, 6, embeddings=Z) == picks(Z, None, 6, standardise=False)
    lengths = 2.0 ** np.random.default_rng(2).integers(-5, 5, (200, 1))
    assert picks(Z * lengths, Y, 6, metric="cosine") == picks(Z, Y, 6, metric="cosine")
    assert picks(Z * lengths, Y, 6) != picks(Z, Y, 6)


@BOTH_TASKS
def test_a_budget_is_kept_and_used(task):
    for seed in range(10):
        costs = np.where(KNOWN, np.nan, np.random.default_rng(seed).uniform(0.5, 3, 200))
        rows = picks(Z, Y, 16, task=task, costs=costs, budget=6.0)
        assert 6 - np.nanmin(np.delete(costs, rows)) < costs[rows].sum() <= 6
    assert len(picks(Z, Y, 16, task=task, costs=np.full(200, 0.1), budget=1.0)) == 10
    dear = np.arange(200) % 2 == 0
    assert not dear[picks(Z, Y, 8, task=task, costs=np.where(dear, 100, np.arange(200) % 3))].any()


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ((Z, Y, 171), {}, "170 unlabelled rows are left"),
        ((Z, Y, 0), {}, "170 unlabelled rows are left"),
        ((Z, Y, 5), {"skip": np.arange(198)}, "2 unlabelled rows are left that are not skipped"),
        ((np.where(np.arange(1000).reshape(200, 5) == 17, np.inf, Z), Y, 5), {}, "row 3, column 2"),
        ((Z, Y, 5), {"embeddings": pd.DataFrame(Z).assign(town="x")}, "column 'town'"),
        ((Z[:0], [], 1), {}, "empty"),
        ((Z, Y[:10], 5), {}, "each of the 200 rows"),
        ((Z, Y, 5), {"task": "ranking"}, "unknown task"),
        ((Z, Y, 5), {"metric": "l1"}, "unknown metric"),
        ((Z, Y, 5), {"probabilities": Z}, "sum to 1"),
        ((Z, Y, 5), {"predictions": Z[:, 0]}, "must be classes"),
        ((Z, Y, 5), {"embeddings": Z[:5]}, "200 rows"),
        ((Z, Y, 5), {"bound": "best"}, "unknown bound"),
        ((Z, Y, 5), {"bound": "paper", "costs": np.ones(200)}, "takes no costs"),
        ((Z, Y, 5), {"budget": 3}, "needs costs"),
        ((Z, Y, 5), {"costs": -np.ones(200)}, "not negative, unlike row 30"),
        ((Z, Y, 5), {"costs": np.ones(200), "budget": 0.5}, "buys nothing"),
    ],
)
def test_bad_input_names_its_cause(arguments, options, cause):
    with pytest.raises(ValueError, match=cause):
        jb.select(*arguments, **options)
