"""Python's entry points read labels as the commands do."""

import numpy as np
import pytest

import jalbounds as jb

X = np.linspace(-1, 1, 40)[:, None]


@pytest.mark.parametrize(
    ("left", "right", "classes"),
    [
        (["Cat", "cat", "cat", "CAT."], ["dog ", "dog"], ("cat", "dog")),
        ([1, 1.0, True, "1"], ["two"], ("1", "two")),
        (["caf\u00e9", "cafe\u0301"], ["+1"], ("+1", "caf\u00e9")),
        ([False, "False"], ["True", True], ("False", "True")),
    ],
)
def test_spellings_of_a_class_are_one_class(left, right, classes):
    y = (left * 20)[:20] + (right * 20)[:20]
    assert jb.learn(X, y).classes == classes


@pytest.mark.parametrize("name", [int, "class {}".format])
@pytest.mark.parametrize(
    "call", [jb.learn, jb.evaluate, lambda X, y, task: jb.Campaign(X, y, goal=0.1, task=task)]
)
def test_too_many_classes_are_refused_at_once(call, name):
    y = [name(row) for row in range(1001)]
    with pytest.raises(ValueError, match="1,001 different labels, and the limit is 1,000 classes"):
        call(np.arange(1001.0)[:, None], y, task="classification")


def test_many_fractions_are_quantities_and_not_too_many_classes():
    y = np.arange(1200) / 7
    assert jb.Campaign(y[:, None], y, goal=0.5).labels.tolist() == y.tolist()
