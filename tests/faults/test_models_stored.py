"""Files of model format 2, which the release a3851b4 wrote, give what they gave then."""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest

import jalbounds as jb
from jalbounds.campaign.storage import texts
from jalbounds.campaign.table.migration import FIT
from jalbounds.data.features.codes import encode
from jalbounds.data.features.columns import read_cells
from jalbounds.data.features.encoding import Encoding, named_cells
from jalbounds.data.files.archive import read_archive
from tests.faults.encoder import install, write_encoder
from tests.faults.orders import ORDERS, ROWS

WRITTEN = Path(__file__).parent / "models-format-2"
ANSWERS = json.loads((WRITTEN / "answers.json").read_text())


def test_a_model_keeps_its_predictions_and_its_cut(tmp_path):
    jb.load(WRITTEN / "model.npz").save(again := tmp_path / "again.npz")
    for path in (WRITTEN / "model.npz", again):
        with pytest.warns(UserWarning, match="longer than 5,000 letters"):
            np.testing.assert_allclose(
                jb.load(path).predict_proba(ORDERS[:20])[:, 0], ANSWERS["model"], atol=1e-4
            )


def test_a_campaigns_and_a_loops_model_keep_their_predictions():
    found = jb.Campaign.load(WRITTEN / "campaign.npz").model.predict_proba(ORDERS[:20])
    np.testing.assert_allclose(found[:, 0], ANSWERS["campaign"], atol=1e-4)
    found = read_archive(WRITTEN / "fit.npz", FIT).model.learned.predict_proba(ORDERS[:20])
    np.testing.assert_allclose(found.max(axis=1), ANSWERS["fit"], atol=1e-3)


def test_a_model_with_an_encoder_keeps_its_predictions_and_its_cut(tmp_path, monkeypatch):
    install(monkeypatch)
    model = jb.load(WRITTEN / "encoder.npz", encoder=write_encoder(tmp_path / "encoder"))
    with pytest.warns(UserWarning, match="longer than what the encoder reads at once"):
        np.testing.assert_allclose(model.predict(ORDERS[:20]), ANSWERS["encoder"], rtol=1e-3)
    with pytest.raises(ValueError, match="'grams'"):
        model.predict(ORDERS.assign(grams=ORDERS.grams / 1000))


def test_new_rows_are_checked_against_the_rows_that_the_model_holds():
    model = jb.load(WRITTEN / "model.npz")
    for name, cells in [("grams", ORDERS.grams / 1000), ("grams", np.nan), ("colour", ORDERS.colour.str[0])]:
        with pytest.raises(ValueError, match=f"column '{name}'"):
            model.predict(ORDERS.assign(**{name: cells}))
    with warnings.catch_warnings(record=True, action="always") as said:
        model.predict(ORDERS), model.predict(ORDERS[ORDERS.grams > 500])
    assert not [one for one in said if "unlike" in str(one.message)]


@pytest.mark.parametrize("cached", [True, False])
def test_a_table_gets_the_features_of_a_stored_model_only_on_request(cached, tmp_path, monkeypatch):
    stored, (names, cells) = jb.load(WRITTEN / "model.npz").encoding, named_cells(ORDERS)
    columns, rows = [read_cells(*pair, None) for pair in zip(names, cells, strict=True)], ROWS >= 0
    rows[ANSWERS["reserve"]] = False

    def features(kept):
        cache = texts.TextCache(tmp_path / "texts.npz", None)
        found = encode(columns, rows, {}, cache.read, kept=kept)
        cache.save()
        return found.values, Encoding(len(names), names, found.codes, balance=found.balance)

    with monkeypatch.context() as patch:
        if cached:
            shutil.copy(WRITTEN / "texts.npz", tmp_path)
            patch.delattr(texts, "read_text")
        x, encoding = features(stored.codes)
    assert stored.matches(encoding)
    np.testing.assert_allclose(x, stored(ORDERS), atol=1e-4)
    fresh = features(())[1]
    assert not stored.matches(fresh) and fresh.codes[-1].text.most_letters == 100_000
    kept = read_archive(WRITTEN / "fit.npz", FIT).model.learned.encoding.codes
    assert [code.name for code in kept] == list(names)
