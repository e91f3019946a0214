import numpy as np
import pytest

import jalbounds as jb

Z = np.random.default_rng(0).normal(size=(200, 5))
CLASSES = 1.0 * (Z[:, 0] > 0)
KNOWN = np.arange(200) < 30
Y, QUANTITIES = np.where(KNOWN, CLASSES, np.nan), np.where(KNOWN, np.sin(Z[:, 0]), np.nan)
EXTREMES = pytest.mark.parametrize("size", [1e307, 1e-306])
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize(
    "wild",
    [np.full((1, 5), 1e6), 1e6 * np.eye(5)[:1], 1e306 * np.eye(5)[:1], [[1e6], [-1e6], [1e4]] * np.ones(5)],
    ids=["a row", "a cell", "a huge cell", "three rows"],
)
@pytest.mark.parametrize(
    ("labels", "options"),
    [
        ([], {}),
        ([], {"standardise": False}),
        ([], {"metric": "cosine"}),
        ([], {"metric": "cosine", "standardise": True}),
        ([1.0, 1.0], {}),
        ([0.5, 0.7], {}),
    ],
)
def test_wild_rows_do_not_hide_five_clusters(wild, labels, options):
    # One wild cell points its row along the first cluster, which is all that a cosine sees.
    along_the_first = options == {"metric": "cosine"} and np.count_nonzero(wild) == 1
    cluster = np.append(np.repeat(np.arange(5), 10), [0 if along_the_first else -1] * len(wild))
    y = labels + [None] * (len(cluster) - len(labels))
    for seed in range(4):
        rng = np.random.default_rng(seed)
        on_a_line = seed % 2 and "metric" not in options
        centres = 20 * (np.arange(5)[:, None] * np.ones(5) if on_a_line else np.eye(5))
        X = np.vstack([centres[cluster[:50]] + rng.normal(size=(50, 5)), wild])
        found = jb.select(X, y, 6, seed=seed, **options)
        assert {*cluster[found.indices], *cluster[: len(labels)]} >= set(range(5))


def test_heavy_tails_and_rare_values_are_not_wild():
    from jalbounds.data.features.scaling import clip_outliers

    x = np.column_stack([np.exp(Z), Z[:, 0] > 2, np.where(Z[:, 1] > 1.5, 10 ** Z[:, 2], 0)])
    assert clip_outliers(x) is x and clip_outliers(x, each_column=False) is x


@EXTREMES
@pytest.mark.parametrize("options", [{}, {"standardise": False}, {"metric": "cosine"}])
def test_select_at_the_ends_of_the_floats(size, options):
    for y, model in ((Y, None), (QUANTITIES, Z[:, :2] + 5)):
        wanted = jb.select(Z + 5, y, 4, predictions=model, **options)
        found = jb.select((Z + 5) * size, y, 4, predictions=model if y is Y else model * size, **options)
        np.testing.assert_allclose(found.scores, wanted.scores, rtol=1e-3)


@EXTREMES
def test_the_other_entry_points_at_the_ends_of_the_floats(size):
    def figures(unit):
        X, smooth = (Z + 5) * unit, {"label_smoothness": 1 / unit, "y_max": 1}
        return [
            jb.evaluate(X, Y, design="sampled").bound,
            jb.evaluate(X, QUANTITIES, design="noise-free", **smooth).bound,
            jb.evaluate(X, QUANTITIES, design="chosen", **smooth).bound,
            jb.compare(X, CLASSES, batch_size=4, rounds=1, repeats=2).errors["random"].mean(),
            jb.score_strategies(X, Y, {"first": KNOWN}).terms["first"]["total"],
        ]

    np.testing.assert_allclose(figures(size), figures(1.0), rtol=0.01)
