"""What is said of a sheet's labels is complete and true."""

import pytest

from tests.cli.desk import Desk, refusal, run, write_rows


def flipped(rows):
    return [row | {"y": "fox"} for row in rows]


@pytest.mark.parametrize("against", ["record", "same sheet", "other sheet"])
@pytest.mark.parametrize("count", [10, 26])
def test_every_conflict_is_named_up_to_a_screenful(tmp_path, against, count):
    desk = Desk(tmp_path)
    desk.draw_audit(count)
    rows = desk.fill()
    if against == "record":
        desk.label()
    write_rows(other := tmp_path / "other.csv", rows * (against == "same sheet") + flipped(rows))
    said = refusal("label", desk.table, *[desk.sheet] * (against == "other sheet"), other)
    assert sum(row["jalbounds_row"] in said for row in rows) == min(count, 20)
    assert ("and 6 more" in said) == (count == 26)


def said_of(desk, labels):
    rows = desk.fill()[: len(labels)]
    write_rows(desk.sheet, [row | {"y": label} for row, label in zip(rows, labels, strict=True)])
    result = run("label", desk.table, desk.sheet)
    assert result.status == 0
    return result.err


@pytest.mark.parametrize("in_table", [False, True])
@pytest.mark.parametrize(
    ("common", "rare"),
    [
        ("severity level 1", "severity level 2"),
        ("influenza type A", "influenza type B"),
        ("symptomatic", "asymptomatic"),
        ("cancer stage II", "cancer stage III"),
        ("classification_a", "classification_b"),
        ("strongly agree with it", "strongly disagree with it"),
    ],
)
def test_similar_classes_are_not_called_slips(tmp_path, common, rare, in_table):
    desk = Desk(tmp_path, labelled=3 * in_table)
    desk.edit_table(lambda row: row | {"y": row["y"] and common})
    desk.draw_audit(4)
    assert "slip" not in said_of(desk, [common] * 3 + [rare])


@pytest.mark.parametrize("slip", ["malignnat", "malignan", "maligmant", "maliggnant"])
def test_a_slip_is_still_named(tmp_path, slip):
    desk = Desk(tmp_path)
    desk.draw_audit(4)
    assert f"{slip!r} may be a typing slip for 'malignant'" in said_of(desk, ["malignant"] * 3 + [slip])
