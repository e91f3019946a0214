from pathlib import Path

import numpy as np
import pytest

from jalbounds.data.cells import TEXT, protect, unprotect
from jalbounds.data.features.codes import encode
from jalbounds.data.features.columns import read_column
from jalbounds.data.files.table import Table

COUNT = np.arange(30)


def make(**columns):
    cells = tuple(np.array(list(map(str, column)), dtype=TEXT) for column in columns.values())
    return Table(Path("t.csv"), tuple(columns), cells)


def features(rows=None, **columns):
    table = make(**columns)
    rows = np.ones(len(table), bool) if rows is None else np.array(rows)
    return encode([read_column(table, position) for position in range(len(columns))], rows, {})


def test_columns_that_say_nothing_are_left_out_with_a_reason():
    result = features(
        column0=1_000_000 + COUNT * 7919 % 1013,
        customerID=COUNT * 3,
        line=COUNT + 1,
        n=COUNT[::-1],
        code=[f"A{count}x" for count in COUNT],
        site=["here"] * 30,
        blank=[""] * 30,
        seen=[f"{count + 1}/01/2024" for count in COUNT],
        remark=[f"seen by number {count}" for count in COUNT],
        acid=COUNT % 7,
        size=COUNT / 3,
    )
    assert result.used == ["acid", "size", "remark"]
    assert result.left_out == {
        "column0": "identifier",
        "customerID": "identifier",
        "line": "row number",
        "n": "row number",
        "code": "identifier",
        "site": "constant",
        "blank": "empty",
        "seen": "dates",
    }
    assert "site (constant)" in str(result)


def test_spellings_of_a_category_are_one_indicator():
    values = features(colour=["red", " RED", "blue", "Blue.", "green", "NA"]).values
    np.testing.assert_array_equal(values.argmax(axis=1), [3, 3, 1, 1, 2, 0])


def test_gaps_take_the_median_of_the_rows_outside_the_audit():
    with pytest.warns(UserWarning, match="filled 2 .* row 1 of column 'a'"):
        result = features([True] * 4 + [False], a=[1.5, "?", "NA", 2.5, 100])
    assert result.values[:, 0].tolist() == [1.5, 2, 2, 2.5, 100]


def test_one_unit_is_dropped_and_stray_text_is_pointed_out():
    with pytest.warns(UserWarning) as caught:
        result = features(a=[f"{count}.5 kg" for count in COUNT] + ["500 g"])
    assert "'500 g' in row 30" in str(caught[0].message)
    np.testing.assert_array_equal(result.values[:30, 0], COUNT + 0.5)


def test_a_lone_counter_is_a_grid_of_inputs():
    assert features(x=COUNT).used == ["x"]


REVIEWS = [f"this was review number {count} of many" for count in COUNT]


@pytest.mark.parametrize(
    ("text", "others", "variance"),
    [
        (REVIEWS, 1, 1),
        (REVIEWS, 9, 3.5),
        ([f"Ann Lee{count}x" for count in COUNT], 9, 1),
        ([f"这是第{count}条很长的评论" for count in COUNT], 2, 2),
    ],
    ids=range(4),
)
def test_text_weighs_as_one_column_for_two_words_and_at_most_as_all_others(text, others, variance):
    result = features(text=text, **{f"x{at}": np.sin(COUNT + at) * 10.0**at for at in range(others)})
    variances = result.values.var(axis=0)
    np.testing.assert_allclose(
        [*variances[:others], variances[others:].sum()], [1] * others + [variance], rtol=1e-3
    )


def test_infinite_and_useless_features_are_refused():
    with pytest.raises(ValueError, match="'a' has an infinite value in row 1"):
        features(a=[1, "inf", 2])
    with pytest.raises(ValueError, match=r"no column can serve as a feature: code \(identifier\)"):
        features(code=[f"A{count}x" for count in COUNT])


@pytest.mark.parametrize("text", ["=1+1", "+49 30", "-x", "@home", "\t=A1", " =A1", "'=kept", "-1+2"])
def test_formulas_stay_text_and_come_back(text):
    assert protect(text) == f"'{text}"
    assert unprotect(protect(text)) == text


def test_negative_numbers_and_plain_text_are_left_alone():
    assert [protect(text) for text in ("-1.5", "-2e-3", "'tis")] == ["-1.5", "-2e-3", "'tis"]
