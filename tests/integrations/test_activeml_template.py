"""scikit-activeml's own tests of a pool strategy.

Its releases after 0.6.1 leave the template out, and so do their source distributions. `.ci/run` installs
0.6.1 into a folder and names it in SKACTIVEML_SOURCE; a clone of its repository serves too. Only the template
is read from there.
"""

import os
import unittest

import numpy as np
import pytest
import skactiveml
from skactiveml.classifier import ParzenWindowClassifier

from jalbounds.integrations.activeml import BoundSampling

if source := os.environ.get("SKACTIVEML_SOURCE"):
    skactiveml.__path__.append(os.path.join(source, "skactiveml"))
    from skactiveml.tests import template_query_strategy as template
else:
    template = pytest.importorskip("skactiveml.tests.template_query_strategy", reason="set SKACTIVEML_SOURCE")

X = np.random.default_rng(0).normal(size=(12, 2))
KNOWN = np.arange(12) < 4


class Cases(template.TemplateSingleAnnotatorPoolQueryStrategy):
    """The tests that the template leaves to each strategy."""

    def test_init_param_task(self):
        self._test_param("init", "task", [("ranking", ValueError), (None, None)])

    def test_init_param_metric(self):
        self._test_param("init", "metric", [("l1", ValueError), ("cosine", None)])

    def test_query(self):
        arguments = self.query_default_params_clf or self.query_default_params_reg
        picks = BoundSampling(**self.init_default_params).query(**arguments, batch_size=8)
        assert sorted(picks) == list(range(4, 12))


class TestClassification(Cases, unittest.TestCase):
    def setUp(self):
        y, clf = np.where(KNOWN, np.arange(12) % 2, np.nan), ParzenWindowClassifier(classes=[0, 1])
        super().setUp(BoundSampling, {}, query_default_params_clf={"X": X, "y": y, "clf": clf})

    def test_query_param_clf(self):
        super().test_query_param_clf(test_cases=[(ParzenWindowClassifier(missing_label=-1), ValueError)])


class TestRegression(Cases, unittest.TestCase):
    def setUp(self):
        y = np.where(KNOWN, X[:, 0], np.nan)
        super().setUp(BoundSampling, {"task": "regression"}, query_default_params_reg={"X": X, "y": y})

    # The template's versions of these two need a classifier.
    def test_query_param_clf(self):
        self._test_param("query", "clf", [("state", TypeError), (None, None)])

    def test_query_param_fit_clf(self):
        self._test_param("query", "fit_clf", [("state", TypeError), (False, None)])
