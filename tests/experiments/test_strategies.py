import json

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from jalbounds.integrations.experiments.strategies import score_strategies

X = np.random.default_rng(0).normal(size=(40, 2))
X = (X - X.mean(0)) / X.std(0)
Y = 1.0 * (X[:, 0] > 0)
PICKS = {"random": np.arange(12), "boundary": np.argsort(np.abs(X[:, 0]))[:12], "corner": X.sum(1) > 1}


def test_terms_stand_side_by_side():
    scores = score_strategies(X, Y, PICKS)
    for name, rows in PICKS.items():
        assert scores.terms[name]["nearest"] == pytest.approx(cdist(X, X[rows]).min(1).mean(), rel=1e-4)
        assert scores.terms[name]["nearest"] <= scores.terms[name]["shift"]
        assert name in str(scores)
    assert scores.ranking("shift") == ["random", "boundary", "corner"]
    assert scores.ranking("risk")[-1] == "boundary"
    assert json.loads(json.dumps(scores.to_dict()))["guarantee"] == "indicative"


def test_bad_picks_are_named():
    with pytest.raises(ValueError, match=r"no label: \[3\]"):
        score_strategies(X, np.where(np.arange(40) == 3, np.nan, Y), PICKS)
    with pytest.raises(ValueError, match="row 40"):
        score_strategies(X, Y, {"far": [40]})
    with pytest.raises(ValueError, match="no rows"):
        score_strategies(X, Y, {"idle": []})
