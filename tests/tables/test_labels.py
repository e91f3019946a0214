from pathlib import Path

import numpy as np
import pytest

from jalbounds.data.cells import TEXT
from jalbounds.data.files.table import Table
from jalbounds.data.labels.quantities import parse_quantity
from jalbounds.data.labels.rules import infer_task, rule_for
from jalbounds.data.labels.targets import as_targets
from jalbounds.data.labels.texts import table_labels
from jalbounds.data.numerals import parse_numeral


def labels(cells, task=None, mark=None):
    texts = table_labels(Table(Path("t.csv"), ("y",), (np.array(cells, dtype=TEXT),)), 0, task)
    numbers, known = rule_for(task).numbers(texts, [mark], cells.index), texts != ""
    task = task or infer_task(numbers[known], texts[known])
    return rule_for(task).read(texts, numbers, cells.index).tolist()


def test_na_is_a_class_and_an_empty_cell_is_none():
    assert labels(["NA", "EU", "", "  "]) == ["NA", "EU", None, None]
    assert labels(["NA", "1", "2", ""]) == ["NA", "1", "2", None]


@pytest.mark.parametrize("cells", [["1", "NA", "0"], ["1.5", "NaN", "", "2"], ["1", "?", ""]])
def test_a_placeholder_among_numbers_is_no_label(cells):
    with pytest.warns(UserWarning, match="counts as not labelled"):
        assert np.isnan(np.array(labels(cells), float)[1])


def test_spellings_of_a_label_are_one_class():
    with pytest.warns(UserWarning, match="count as one class"):
        assert labels(["Cat.", "cat", "cat ", "dog"]) == ["cat", "cat", "cat", "dog"]
    assert labels(["1", "1.0", "2"]) == ["1", "1", "2"]
    assert labels(["1.1", "1.10"], "classification") == ["1.1", "1.10"]
    assert labels(["5", "5+", "5a"]) == ["5", "5+", "5a"]


def test_codes_stay_classes_however_many_there_are():
    codes = [f"{count:05}" for count in range(990, 1040)]
    assert labels(codes) == codes


def test_text_among_quantities_and_too_many_classes_are_refused():
    with pytest.raises(ValueError, match=r"3 has '4\.O'"):
        labels(["1.5", "2.5", "3.5", "4.O"])
    with pytest.raises(ValueError, match="limit is 1,000 classes"):
        labels([f"class {count}" for count in range(1001)])


def test_a_column_must_show_that_it_separates_thousands():
    assert labels(["2,125", "1,234.5"]) == [2125, 1234.5]
    assert labels(["2.125", "1.234.567"], "regression") == [2125, 1234567]
    assert labels(["$2,125", "$7"], "regression", ".") == [2125, 7]
    for cells, mark in [(["2,125", "7"], "."), (["2,125"], None), (["2.125"], ","), (["$2,125"], None)]:
        with pytest.raises(ValueError, match="could be 2125"):
            labels(cells, "regression", mark)


def test_every_usual_spelling_of_a_number_reads_back():
    rng = np.random.default_rng(0)
    for value in (rng.normal(size=300) * 10.0 ** rng.integers(-2, 9, 300)).round(2).tolist():
        english = [repr(value), f"{value:,.2f}", f"{value:.12e}", f"${value:,.2f}"]
        continental = [text.translate(str.maketrans(".,", ",.")) for text in english]
        for text in [*english, *continental, english[1].replace(",", "\u00a0")]:
            assert parse_quantity(text).value == parse_numeral(text).value == value, text


@pytest.mark.parametrize(
    "text", ["", "-", ".", "1-2", ">5", "1,23,456", "--1", "(-1)", "1e999", "inf", "1_0"]
)
def test_what_is_no_number(text):
    assert parse_quantity(text) is None


@pytest.mark.parametrize(
    ("text", "value"), [("12-", -12), ("(-3)", -3), ("1 234,567.5", 1234567.5), ("５", 5)]
)
def test_a_feature_is_guessed_at_where_a_label_is_not(text, value):
    assert parse_numeral(text).value == value and parse_quantity(text) is None


def test_quantities_that_python_holds_as_text_are_read_as_a_files_are():
    cells = ["1.234,5 €", "2.125 €", "7 €"]
    assert as_targets([*cells, None], 4, "regression").labels.tolist() == [*labels(cells), None]
    assert labels(cells) == [1234.5, 2125, 7]
    for faulty, cause in [(["2,125", 7], "could be 2125"), (["2 €", "3 $"], "one unit"), ([1, "NA"], "'NA'")]:
        with pytest.raises(ValueError, match=cause):
            as_targets(faulty, 2, "regression")


@pytest.mark.parametrize(
    ("task", "predictions", "given", "losses"),
    [
        ("classification", ["Cat", "dog", 1, "cat"], ["cat.", "cat", "1.0", None], [0, 1, 0, np.nan]),
        ("regression", [1.5, 2, 0], [1, 2.0, np.nan], [0.5, 0, np.nan]),
    ],
)
def test_a_rule_compares_labels_by_their_meaning(task, predictions, given, losses):
    found = rule_for(task).losses(np.array(predictions, object), np.array(given, object))
    np.testing.assert_array_equal(found, losses)


def test_only_quantities_follow_a_files_decimal_mark():
    classes, quantities = rule_for("classification"), rule_for("regression")
    assert (classes.with_mark("1.10", ","), quantities.with_mark("1.10", ",")) == ("1.10", "1,10")
    assert not classes.same("1.1", "1.10") and quantities.same("1.1", "1,10")
