"""Which rows are skipped and which are data. The guide promises exactly this, and stored loops rest on it."""

import warnings

import pytest

from jalbounds.data.files.read import read_table

HEADER, ROWS = "size,mass,y\n", "1.5,12,3\n2.5,30,\n3.5,41,4\n"


def extra_rows(tmp_path, text):
    """How many rows are read besides `ROWS`, and how many warnings tell of a skip."""
    (tmp_path / "t.csv").write_text(text, encoding="utf-8")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        table = read_table(tmp_path / "t.csv", "y")
    return len(table) - 3, sum("skipped" in str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    "text",
    [
        f"Zoo\n{HEADER}{ROWS}",
        f"{HEADER}cm,kg,\n{ROWS}",
        f"{HEADER}cm,kg,-\n{ROWS}",
        f"{HEADER}cm,-,-\n{ROWS}",
        f"{HEADER}{ROWS}{HEADER}",
        f"{HEADER}{ROWS}Source: the zoo,,\n",
        *(
            f"{HEADER}{ROWS}{word},83,\n"
            for word in ("Total", "TOTALS:", "Grand total", "Sum", "Summe", "Gesamt", "Average", "Mean")
        ),
    ],
)
def test_skipped_with_a_warning(tmp_path, text):
    assert extra_rows(tmp_path, text) == (0, 1)


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}-,-,-\n{ROWS}",
        f"{HEADER}1/s,kg,-\n{ROWS}",
        "size,y\ncm,-\n1.5,cat\n2.5,\n3.5,dog\n",
        "size,y\ncm,-\n1.5,\n2.5,\n3.5,\n",
        f"{HEADER}{ROWS}Subtotal,83,\n",
        f"{HEADER}{ROWS}Zwischensumme,83,\n",
        f"{HEADER}{ROWS}Totale,83,\n",
        f"{HEADER}1.5,12,3\nTotal,12,\n2.5,30,\n3.5,41,4\n",
        f"{HEADER}{ROWS},83,\n",
        "name,mass,y\nAl,12,3\nBo,30,\nCy,41,4\nSource: the zoo,,\n",
    ],
)
def test_read_as_data(tmp_path, text):
    assert extra_rows(tmp_path, text) == (1, 0)


def test_at_most_two_rows_at_the_end_are_skipped(tmp_path):
    assert extra_rows(tmp_path, f"{HEADER}{ROWS}Total,83,\nMean,28,\nSum,83,\n") == (1, 2)
