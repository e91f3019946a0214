"""The report, the views in a notebook and the workbooks, with text that tries to be markup or a formula."""

import html.parser

import numpy as np
import openpyxl
import pytest

import jalbounds as jb
from tests.cli.desk import read_rows, refusal
from tests.faults.stops import Loop, easy, finish, frame

X, _ = easy(600)
MARKUP, FORMULA = '<script>alert("x")</script>', "=cmd|calc"
Y = np.where(X[:, 0] > 0, MARKUP, FORMULA)
Y[3] = FORMULA if Y[3] == MARKUP else MARKUP
TABLE = frame(X.round(4), code=[f"0{at}" for at in range(600)]).rename(columns={"x0": "<b>size</b>"})


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text, self.links = set(), "", []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def loop(tmp_path_factory):
    loop = Loop(tmp_path_factory.mktemp("views"), TABLE, Y, given=20)
    assert loop.finish("--goal", 0.1, "--scope", "table", batch=60)["stop"]
    return loop


def test_the_report_is_one_page_that_says_what_the_status_does(loop):
    status, out = loop("status"), loop.folder / "report.html"
    loop("report", out)
    assert loop("report", out) == {"stop": True}
    page = Page(out.read_text(encoding="utf-8"))
    assert all(one in page.text for one in (status["subject"], *status["assumptions"], MARKUP, "Confusions"))
    assert "row 3 (<b>size</b>: " in page.text and not page.tags & {"script", "b", "link"}
    assert page.links and all(link.startswith("data:") for link in page.links)
    (mine := loop.folder / "mine.html").write_text("<p>my own page</p>")
    assert "is no report" in refusal("report", loop.table, mine) and "my own" in mine.read_text()


def test_a_workbook_holds_what_the_csv_does_and_no_formula(loop):
    for command in ("export",), ("predict", loop.table):
        paths = [loop.folder / f"{command[0]}.{ending}" for ending in ("csv", "xlsx")]
        for path in paths:
            loop(*command, path)
        header, *lines = openpyxl.load_workbook(paths[1]).active.rows
        assert {cell.data_type for line in lines for cell in line} == {"n", "s"}
        for row, line in zip(read_rows(paths[0]), lines, strict=True):
            cells = {title.value: cell.value for title, cell in zip(header, line, strict=True)}
            assert cells["x1"] == float(row["x1"]) and cells["code"] == row["code"]
            assert cells["jalbounds_prediction"] == row["jalbounds_prediction"].removeprefix("'")
    whose = [row["jalbounds_labelled_by"] for row in read_rows(loop.folder / "export.csv")]
    assert whose.count("model") == loop("status")["counts"]["filled"] == 600 - whose.count("person")


def test_commands_that_would_audit_otherwise_are_refused(loop):
    assert "cannot go back" in refusal("next", loop.table, "--sheet", loop.sheet, "--scope", "new")
    assert "--scope table" in refusal("audit", loop.table, "--sheet", loop.sheet)


@pytest.mark.filterwarnings("ignore:these columns are left out")
def test_each_result_has_a_view_in_which_text_stays_text(tmp_path):
    campaign = jb.Campaign(TABLE, goal=0.1)
    assert "not certified yet" in Page(campaign._repr_html_()).text
    campaign.report(tmp_path / "early.html")
    status = finish(campaign, Y)
    for result in campaign, status, campaign.model:
        page = Page(result._repr_html_())
        assert MARKUP in page.text and "script" not in page.tags
    assert "<b>size</b>" in page.text
    campaign.report(tmp_path / "report.html")
    assert "random rows" in Page((tmp_path / "report.html").read_text(encoding="utf-8")).text
    text = Page(jb.Bound(0.123401, 0.5, 0.25, 0.125, assumptions=(MARKUP,))._repr_html_()).text
    assert all(part in text for part in ("0.1235", "0.9985", "indicative", MARKUP))
    assert jb.Bound(np.zeros(2), 0.5, 0.25, 0.125)._repr_html_() is None
