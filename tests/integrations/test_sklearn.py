import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from jalbounds.integrations.sklearn import BoundClassifier, BoundRegressor

X, Y = load_wine(return_X_y=True, as_frame=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [BoundClassifier(), BoundRegressor()])
def test_scikit_learns_own_checks(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 40
    assert [(one["check_name"], one["exception"]) for one in results if one["status"] == "failed"] == []


def test_in_a_pipeline_with_and_without_unlabelled_rows():
    pipeline = make_pipeline(StandardScaler(), BoundClassifier(missing_label=-1))
    assert cross_val_score(pipeline, X, Y, cv=2).mean() > 0.9
    assert pipeline.fit(X, np.where(np.arange(len(Y)) % 15 == 0, Y, -1)).score(X, Y) > 0.85
    assert pipeline.classes_.tolist() == [0, 1, 2]


def test_a_frame_with_categories_and_a_deviation():
    frame = pd.DataFrame({"kind": np.array(["a", "b", "c"])[Y], "ash": X["ash"]})
    regressor = BoundRegressor().fit(frame, 10.5 * Y)
    mean, deviation = regressor.predict(frame, return_std=True)
    assert np.abs(mean - 10.5 * Y).max() < 1 and (deviation > 0).all()
    assert regressor.feature_importances_.argmax() == 0
