import numpy as np
import pytest
from matplotlib.figure import Figure

import jalbounds as jb
from jalbounds import plots

Z = np.random.default_rng(0).normal(size=(200, 5))


@pytest.fixture
def ax():
    axes = Figure(layout="constrained").subplots()
    yield axes
    axes.figure.draw_without_rendering()


def curves(ax):
    return {line.get_label(): line.get_ydata().tolist() for line in ax.lines}


def test_terms_from_a_list_or_stacked(ax):
    bounds = [jb.Bound(1.0, 2.0, 3.0, 4.0, trivial=5.0), jb.Bound(0.0, 1.0, 2.0, 3.0, trivial=5.0)]
    assert plots.terms(bounds, labels=[10, 20], true_risk=[0.5, 0.25], ax=ax) is ax
    drawn = curves(ax)
    assert drawn["total (indicative)"] == [10, 6] and drawn["shift"] == [2, 1]
    assert drawn["true risk"] == [0.5, 0.25] and drawn["vacuous above"] == [5, 5]
    stacked = jb.Bound(*np.array([[1.0, 0], [2, 1], [3, 2], [4, 3]]))
    assert curves(plots.terms(stacked))["total (indicative)"] == [10, 6]
    with pytest.raises(ValueError, match="labels must have shape"):
        plots.terms(bounds, labels=[1], ax=ax)


def test_learning_curves_show_means_and_standard_errors(ax):
    errors = {"jalbounds": np.array([[0.25, 0.0], [0.75, 0.5]]), "random": np.ones((2, 2))}
    assert plots.learning_curves(jb.Comparison("classification", np.array([5, 10]), errors), ax=ax) is ax
    assert curves(ax) == {"jalbounds": [0.5, 0.25], "random": [1, 1]}
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1].round(6)) == {0, 0.25, 0.5, 0.75}


@pytest.mark.parametrize("features", [1, 2, 5])
def test_a_discs_area_is_its_rows_weight(ax, features):
    q = np.arange(200.0)
    assert plots.query_distribution(Z[:, :features], q, labelled=q < 7, ax=ax) is ax
    _, discs, _, labelled = ax.collections
    np.testing.assert_allclose(discs.get_sizes() / discs.get_sizes().sum(), q / q.sum())
    assert len(labelled.get_offsets()) == 7


def test_the_plan_joins_each_row_to_its_site(ax):
    x = np.array([[0.0, 0], [0, 1], [9, 0], [9, 1]])
    assert plots.transport_plan(x, [[1, 0], [8, 0]], ax=ax) is ax
    assert [tuple(line[:, 0]) for line in ax.collections[0].get_segments()] == [
        (0, 1),
        (0, 1),
        (9, 8),
        (9, 8),
    ]


def test_each_class_gets_a_colour_of_its_own():
    x, classes = np.arange(12.0).reshape(6, 2), ["b", "a", "b", "b", "a", "b"]
    for ax in (
        plots.query_distribution(x, np.ones(6), classes=classes),
        plots.transport_plan(x, x[:2], classes=classes),
    ):
        a, b = (dots for dots in ax.collections if dots.get_label().startswith("class"))
        assert a.get_offsets().tolist() == x[[1, 4]].tolist() and len(b.get_offsets()) == 4
        assert (a.get_facecolor() != b.get_facecolor()).any()
