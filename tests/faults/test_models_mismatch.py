"""New rows in other units or spellings are refused, and rows that are only a little different are not."""

import warnings

import numpy as np
import pandas as pd
import pytest

import jalbounds as jb
from jalbounds.integrations.sklearn import BoundClassifier
from tests.cli.desk import as_json, read_rows, refusal, run


def parcels(rows, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "grams": rng.lognormal(6, 0.7, rows).round(1),
            "fahrenheit": rng.normal(55, 18, rows).round(1),
            "share": rng.random(rows).round(3),
            "percent": rng.uniform(0, 100, rows).round(2),
            "balance": rng.normal(0, 500, rows).round(2),
            "refund": np.where(rng.random(rows) < 0.7, 0, rng.lognormal(7, 0.5, rows).round(1)),
            "width": rng.normal(30, 5, rows).round(1),
            "height": rng.normal(37, 5, rows).round(1),
            "day": rng.uniform(0, 30, rows).round(2),
            "month": rng.choice(["january", "february"], rows),
            "colour": rng.choice(["red", "green", "blue", "black"], rows, p=[0.6, 0.2, 0.1, 0.1]),
            "paid": rng.choice(["yes", "no"], rows),
        }
    )


TABLE, NEW = parcels(600, 0), parcels(150, 1)
LABELS = np.where(np.arange(600) < 100, np.where(TABLE.grams > 400, "heavy", "light"), None)
KILOGRAMS = NEW.assign(grams=NEW.grams / 1000)

UNLIKE = {
    "kilograms": ("grams", KILOGRAMS),
    "ten rows in kilograms": ("grams", KILOGRAMS[:10]),
    "milligrams": ("grams", NEW.assign(grams=NEW.grams * 1000)),
    "celsius": ("fahrenheit", NEW.assign(fahrenheit=(NEW.fahrenheit - 32) / 1.8)),
    "per cent": ("share", NEW.assign(share=NEW.share * 100)),
    "shares": ("percent", NEW.assign(percent=NEW.percent / 100)),
    "thousands": ("balance", NEW.assign(balance=NEW.balance / 1000)),
    "mostly zero": ("refund", NEW.assign(refund=NEW.refund / 100)),
    "inches": ("width", NEW.assign(width=NEW.width / 2.54)),
    "swapped": ("width", NEW.assign(width=NEW.height, height=NEW.width)),
    "swapped words": ("colour", NEW.assign(colour=NEW.paid, paid=NEW.colour)),
    "empty": ("width", NEW.assign(width=NEW.width.where(NEW.index < 5))),
    "empty words": ("colour", NEW.assign(colour=None)),
    "initials": ("paid", NEW.assign(paid=NEW.paid.str[0])),
    "codes": ("paid", NEW.assign(paid=(NEW.paid == "yes").astype(int))),
    "all but the commonest": (
        "colour",
        NEW.assign(colour=NEW.colour.replace({"green": "vert", "blue": "bleu", "black": "noir"})),
    ),
}


@pytest.fixture(scope="module")
def model():
    return jb.learn(TABLE, LABELS)


@pytest.mark.parametrize("case", UNLIKE)
def test_a_column_unlike_the_tables_is_refused(case, model):
    name, rows = UNLIKE[case]
    for method in (model.predict, model.predict_proba):
        with pytest.raises(ValueError, match=f"(?s)'{name}'.*allow_mismatch=True"):
            method(rows)
        with pytest.warns(UserWarning, match=name):
            assert len(method(rows, allow_mismatch=True)) == len(rows)


def test_rows_that_are_a_little_different_are_not_refused(model):
    later = NEW.assign(day=NEW.day + 30, month="march", grams=NEW.grams * 1.2, fahrenheit=NEW.fahrenheit + 15)
    parts = [later, NEW[NEW.grams > 400], NEW[NEW.colour == "blue"], NEW[:1], KILOGRAMS[:1]]
    for name in TABLE:
        ordered = TABLE.sort_values(name)
        parts += [ordered[:6], ordered[:60], ordered[280:320], ordered[-60:], ordered[-6:]]
    for rows in parts:
        assert len(model.predict(rows)) == len(rows)
    with warnings.catch_warnings(action="error"):
        model.predict(NEW)


def test_a_few_odd_rows_are_pointed_out(model):
    rows = NEW.copy()
    rows.loc[3, "grams"], rows.loc[7, "colour"], rows.loc[9, "share"] = 0.4, "mauve", 55
    with pytest.warns(UserWarning, match="3 of 150 rows .* row 3 .*'grams'"):
        model.predict(rows)


def test_arrays_quantities_and_estimators_are_checked_too():
    x, new = (one[["width", "grams"]].to_numpy() for one in (TABLE, KILOGRAMS))
    with pytest.raises(ValueError, match="column '1'"):
        jb.learn(x[:100], x[:100, 1]).predict_std(new)
    estimator = BoundClassifier().fit(x, LABELS)
    with pytest.raises(ValueError, match="column '1'"):
        estimator.predict(new)
    with pytest.raises(ValueError, match="column '1'"):
        estimator.predict(np.tile(new, (15_000, 1)))
    assert len(estimator.predict_proba(new, allow_mismatch=True)) == len(new)
    assert len(estimator.set_params(allow_mismatch=True).predict(new)) == len(new)


def test_the_command_refuses_goes_on_with_a_flag_and_marks_odd_rows(tmp_path):
    table, new, out = (tmp_path / name for name in ("t.csv", "new.csv", "out.csv"))
    TABLE.assign(y=LABELS).to_csv(table, index=False)
    as_json("query", table, "--target", "y", "--sheet", tmp_path / "sheet.csv")
    KILOGRAMS.to_csv(new, index=False)
    said = refusal("predict", table, new, out)
    assert "'grams'" in said and "--allow-mismatch" in said and not out.exists()
    result = run("predict", table, new, out, "--allow-mismatch")
    assert result.status == 0 and "'grams'" in result.err and len(read_rows(out)) == 150

    pd.concat([NEW[:148], KILOGRAMS[148:]]).to_csv(new, index=False)
    assert as_json("predict", table, new, marked := tmp_path / "marked.csv")["odd_rows"] == 2
    assert [row["jalbounds_odd"] for row in read_rows(marked)] == [""] * 148 + ["grams"] * 2


@pytest.mark.filterwarnings("error")
def test_the_odd_tail_of_an_ordinary_sample_gets_no_warning():
    x = np.random.default_rng(0).normal(size=(600, 2))
    model, new = jb.learn(x[:300], x[:300, 0] > 0), x[300:].copy()
    new[7, 1] = 12
    model.predict(new)
    new[7, 1] = 1200
    with pytest.warns(UserWarning, match="row 7") as caught:
        model.predict(new)
    assert caught[0].filename == __file__
