import numpy as np
import pandas as pd
import pytest

import jalbounds as jb
from jalbounds.data.reader import read_features
from tests.cli.reviews import reviews

(TEXTS, TOPICS), (NEW_TEXTS, NEW_TOPICS) = reviews(300), reviews(100, 1)


def test_text_and_numbers_both_teach_and_survive_saving(tmp_path):
    size = np.random.default_rng(5).choice([-1e6, 1e6], 400)
    frame = pd.DataFrame({"size": size, "review": TEXTS + NEW_TEXTS})
    truth = np.where(size > 0, "large", TOPICS + NEW_TOPICS)
    jb.learn(frame[:300], np.where(np.arange(300) < 60, truth[:300], None)).save(tmp_path / "m.npz")
    model = jb.load(tmp_path / "m.npz")
    assert np.mean(model.predict(frame[300:]) == truth[300:]) > 0.95 and set(model.importances) == set(frame)
    assert np.isfinite(model.predict_proba(pd.DataFrame({"size": [1, 2], "review": [None, "未知"]}))).all()


def test_rows_outside_the_mask_shape_no_feature():
    rows = np.arange(300) < 200
    one, other = (
        read_features(TEXTS[:200] + rest, rows)[1] for rest in (TEXTS[200:], ["quite other words"] * 100)
    )
    np.testing.assert_allclose(one[rows], other[rows], atol=1e-6)


def test_an_encoder_knows_words_that_no_label_showed(tmp_path):
    pytest.importorskip("sentence_transformers")
    y = np.where(np.arange(300) < 12, TOPICS, None)
    jb.learn(TEXTS, y, encoder="sentence-transformers/all-MiniLM-L6-v2").save(tmp_path / "m.npz")
    said = jb.load(tmp_path / "m.npz").predict(["wonderful, I love this", "defective junk, money back"])
    assert said.tolist() == ["01", "3-4"]


def test_an_encoder_that_cannot_be_had_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"jalbounds\[encoder\]|cannot load the encoder"):
        read_features(TEXTS, encoder=str(tmp_path))
