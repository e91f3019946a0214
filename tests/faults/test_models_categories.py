"""A column of many categories is used if it bears on the label, and does no harm if it does not."""

import numpy as np
import pandas as pd
import pytest

import jalbounds as jb
from tests.cli.desk import as_json, read_rows


def sales(shops, rows, others=0, name="shop{}".format):
    """The frame, and each row's shop's own number from a normal distribution."""
    rng = np.random.default_rng(0)
    shop = rng.integers(shops, size=rows)
    columns = {f"x{at}": rng.normal(size=rows).round(3) for at in range(others)}
    return pd.DataFrame({"shop": list(map(name, shop)), **columns}), rng.normal(size=shops)[shop]


def error(frame, y, labels):
    return np.mean(jb.learn(frame[:labels], y[:labels]).predict(frame[labels:]) != y[labels:])


@pytest.mark.parametrize(
    ("shops", "others", "name", "most"),
    [
        (200, 0, "shop{}".format, 0.01),
        (200, 3, "shop{}".format, 0.01),
        # One row in twenty is of a shop that has no label.
        (1000, 3, "shop{}".format, 0.05),
        (200, 3, int, 0.01),
        (200, 3, "Corner Shop No {}".format, 0.01),
    ],
    ids=["alone", "beside others", "1000 shops", "numbers", "phrases"],
)
def test_a_shop_that_decides_the_class_is_used(shops, others, name, most, monkeypatch):
    # The fault showed where the labels outnumber the centres. The trees get few rounds, to save time.
    monkeypatch.setattr("jalbounds.learning.fitting.MOST_CENTRES", 512)
    monkeypatch.setattr("jalbounds.learning.boosting._FEWEST_GROUPS", 1)
    frame, own = sales(shops, 4000, others, name)
    assert error(frame, own > 0, 3000) < most


def test_a_shop_and_a_number_add_up_and_survive_saving(tmp_path):
    frame, own = sales(200, 1500, 3)
    y = own + frame["x0"].to_numpy()
    jb.learn(frame[:1000], y[:1000]).save(tmp_path / "model.npz")
    model = jb.load(tmp_path / "model.npz")
    assert np.abs(model.predict(frame[1000:]) - y[1000:]).mean() < 0.15
    assert set(list(model.importances)[:2]) == {"shop", "x0"}
    assert sum(model.importances.values()) == pytest.approx(1)
    known, new = (model.predict_std(frame[:1].assign(shop=shop))[0] for shop in (frame.shop[0], "new"))
    assert known < 0.4 and 0.7 < new < 1.5


@pytest.mark.parametrize("labels", [40, 400])
def test_a_shop_that_is_noise_changes_nothing(labels):
    frame, _ = sales(200, 1500, 2)
    y = np.where(np.arange(1500) < labels, frame.x0 * frame.x1 > 0, np.nan)
    with_it, without = (jb.learn(one, y).predict_proba(one) for one in (frame, frame.drop(columns="shop")))
    np.testing.assert_allclose(with_it, without, atol=0.01)


def test_the_commands_use_it(tmp_path):
    frame, own = sales(200, 1200, 1)
    truth = np.where(own > 0, "up", "down")
    frame[:1000].assign(y=np.where(np.arange(1000) < 900, truth[:1000], "")).to_csv(
        table := tmp_path / "t.csv", index=False
    )
    frame[1000:].to_csv(new := tmp_path / "new.csv", index=False)
    as_json("query", table, "--target", "y", "--sheet", tmp_path / "sheet.csv")
    as_json("predict", table, new, out := tmp_path / "out.csv")
    assert np.mean([row["jalbounds_prediction"] for row in read_rows(out)] != truth[1000:]) < 0.05
