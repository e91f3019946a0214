import numpy as np
import pytest
from scipy import stats

import jalbounds as jb

BOX = jb.Box([1e-6, 1, 5, -1e12], [1e2, 4, 5, 1e12], names=["a", "b", "c", "d"], log="a", whole=[1])


def test_uniform_coordinates_give_each_input_its_stated_distribution():
    cube = np.random.default_rng(0).random((4000, 4))
    a, b, c, d = (points := BOX.from_cube(cube)).T
    assert stats.kstest(np.log10(a), stats.uniform(-6, 8).cdf).pvalue > 0.01
    assert stats.kstest(d, stats.uniform(-1e12, 2e12).cdf).pvalue > 0.01
    values, counts = np.unique(b, return_counts=True)
    assert values.tolist() == [1, 2, 3, 4] and stats.chisquare(counts).pvalue > 0.01 and (c == 5).all()
    np.testing.assert_allclose(BOX.to_cube(points)[:, [0, 3]], cube[:, [0, 3]], atol=1e-12)


@pytest.mark.parametrize(
    ("ends", "options", "cause"),
    [
        (([0, 2], [1, 1]), {"names": ["a", "b"]}, "upside down: input 'b' runs from 2 to 1"),
        (([0], [1, 1]), {}, "one number for each input"),
        (([0], [np.inf]), {}, "must be finite"),
        (([0], [1]), {"log": True}, "log scale needs ends above 0"),
        (([0.5], [3]), {"whole": [True]}, "whole numbers"),
        (([0, 0], [1, 1]), {"names": ["a", "a"]}, "2 inputs are named 'a'"),
        (([1], [2]), {"log": "speed"}, "none of the box's inputs"),
    ],
)
def test_a_bad_box_names_the_cause(ends, options, cause):
    with pytest.raises(ValueError, match=cause):
        jb.Box(*ends, **options)
