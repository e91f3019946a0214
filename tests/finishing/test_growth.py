"""Tables that gain, lose, change and reorder their rows."""

import shutil

import numpy as np
import pandas as pd
import pytest

import jalbounds as jb
from tests.cli.desk import read_rows, refusal, run, write_rows
from tests.faults.stops import Loop, easy, finish, frame

X, Y = easy(900)


def test_a_certificate_for_new_rows_is_not_inherited_by_rows_of_another_kind():
    campaign = jb.Campaign(X[:600], goal=0.1)
    assert finish(campaign, Y, 30).stop
    labels, odd = campaign.labels, np.random.default_rng(1).choice(["cat", "dog"], 300)
    campaign.extend(X[600:])
    status = campaign.status()
    assert not status.stop and "the table's first 600 rows" in status.subject and status.bound <= 0.1
    assert (campaign.labels[:600] == labels).all() and "No certificate covers the 300 rows" in status.advice
    held = np.array(campaign._now.state.held[len(campaign._now.state.audited) :])
    assert np.mean(held >= 600) == pytest.approx(1 / 3, abs=0.05)
    status = finish(campaign, np.append(Y[:600], odd), most=300)
    assert not status.stop and "for the table's first 600 rows only" in status.advice


@pytest.mark.parametrize("how", ["column", "entries", "found"])
def test_a_new_row_joins_its_group_after_a_load_too(how, tmp_path):
    who = np.append(np.arange(600) // 2, np.arange(300) + 150)
    table = frame(X) if how == "entries" else frame(X, patient_id=[f"p{one}" for one in who])
    groups = {"column": "patient_id", "entries": who[:600], "found": None}[how]
    jb.Campaign(table[:600], goal=0.1, groups=groups).save(tmp_path / "c.npz")
    campaign = jb.Campaign.load(tmp_path / "c.npz")
    with pytest.raises(ValueError, match="groups"):
        campaign.extend(frame(X[600:]))
    campaign.extend(table[600:], groups=who[600:] if how == "entries" else None)
    now = campaign._now
    assert (now.population.groups.codes == who).all() and not set(who[now.pool]) & set(who[now.state.held])
    assert len(set(who[now.state.held])) == len(now.state.held) > 200
    # A third of the rows of the groups 150 to 299 are new.
    grown = np.array([row for row in now.state.held if 150 <= who[row] < 300])
    assert np.mean(grown >= 600) == pytest.approx(1 / 3, abs=0.15)


def test_rows_that_come_one_at_a_time_get_their_share_of_the_next_audit():
    campaign = jb.Campaign(X[:300], goal=0.1, groups=False)
    for row in range(300, 450):
        campaign.extend(X[[row]])
    assert np.mean(np.array(campaign._now.state.held) >= 300) == pytest.approx(1 / 3, abs=0.08)


def test_an_audit_set_aside_from_new_rows_alone_says_so():
    campaign = jb.Campaign(X[:60], goal=0.1)
    assert not finish(campaign, Y).stop
    campaign.extend(X[60:])
    status = finish(campaign, Y)
    assert status.stop and "the 840 rows that joined the table after its first 60" in status.subject


def by_id(loop):
    rows = read_rows(loop.sheet)
    write_rows(loop.sheet, [row | {"y": Y[int(row["id"][1:])]} for row in rows])


def table_of(count):
    return frame(
        X[:count].round(9), id=[f"n{at}" for at in range(count)], kind=np.resize(["a", "b", "b"], count)
    )


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """One loop for each scope, which has stopped."""
    folders = {scope: tmp_path_factory.mktemp(scope) for scope in ("new", "table")}
    for scope, folder in folders.items():
        loop = Loop(folder, table_of(600), Y[:600], given=10)
        assert loop.finish("--goal", 0.1, "--scope", scope, batch=60)["stop"]
    return folders


@pytest.fixture(params=["new", "table"])
def loop(request, finished, tmp_path):
    loop = Loop(tmp_path, table_of(600), Y[:600], given=10)
    shutil.copytree(finished[request.param], tmp_path, dirs_exist_ok=True)
    return loop


def edit(loop, change, **style):
    change(pd.read_csv(loop.table, keep_default_na=False)).to_csv(loop.table, index=False, **style)


def exported(loop):
    (out := loop.folder / "out.csv").unlink(missing_ok=True)
    loop("export", out)
    return pd.read_csv(out, sep=None, engine="python", encoding="utf-8-sig", keep_default_na=False).set_index(
        "id"
    )


def test_sorting_notes_and_another_style_change_nothing(loop):
    before, status = exported(loop), loop("status")
    style = {"sep": ";", "decimal": ",", "float_format": "%.8g"}
    edit(loop, lambda rows: rows.assign(note="seen").sort_values("x1"), **style)
    after, kept = exported(loop), ["y", "jalbounds_picked", "jalbounds_label_or_prediction"]
    assert list(after.index) == [f"n{at}" for at in np.argsort(X[:600, 1])]
    assert after.loc[before.index, kept].equals(before[kept])
    again = loop("status")
    assert again["stop"] and (again["bound"], again["counts"]) == (status["bound"], status["counts"])


@pytest.mark.parametrize("has_copy", [True, False])
def test_appended_rows_join_and_are_not_certified_until_an_audit_covers_them(loop, has_copy):
    before = loop("status")
    if not has_copy:
        (loop.folder / "t.csv.jalbounds.rows.npz").unlink()
    edit(loop, lambda rows: pd.concat([rows, table_of(900)[600:].assign(y="")]))
    status = loop("status")
    assert not status["stop"] and "600 rows" in status["subject"] and status["bound"] == before["bound"]
    assert status["counts"]["rows"] == 900 and status["counts"]["audit"] == before["counts"]["audit"]
    while rows := loop.next()["rows"]:
        edit(loop, lambda table: table.sample(frac=1, random_state=rows[0]))
        by_id(loop)
    status, final = loop("status"), exported(loop)["jalbounds_label_or_prediction"]
    assert status["stop"] and "600 rows" not in status["subject"]
    assert np.mean(final[[f"n{at}" for at in range(900)]] != Y) < 0.1


def test_deleted_and_changed_rows_are_named_and_keep_their_labels(loop):
    before, original = exported(loop), loop.table.read_bytes()
    asked = before.index[(before["y"] != "") & (before["jalbounds_picked"] == "adaptive")]
    gone, changed, blank = (
        [asked[0], "n3"],
        asked[1],
        before.index[before["jalbounds_labelled_by"] == "model"][:20],
    )
    edit(loop, lambda rows: rows.assign(x2=rows.x2 + (rows.id == changed))[~rows.id.isin([*gone, *blank])])
    result = run("status", loop.table)
    assert all(f"{X[int(name[1:]), 0]:.9f}"[:6] in result.err for name in (*gone, changed))
    assert "2 labelled row(s)" in result.err and "changed after they were labelled" in result.err
    after = exported(loop)
    assert len(after) == 578 and after.loc[changed, "y"] == before.loc[changed, "y"]
    assert run("status", loop.table).err == ""
    loop.table.write_bytes(original)
    assert exported(loop)["y"].equals(before["y"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: rows.assign(x0=rows.x0 * 2), "600 of its 600 rows were edited"),
        (lambda rows: rows.drop(columns="x1"), "'x1' is gone"),
    ],
)
def test_another_table_is_refused_and_nothing_is_lost(loop, change, cause):
    record = loop.record.read_bytes()
    edit(loop, change)
    assert cause in refusal("status", loop.table) and loop.record.read_bytes() == record


def test_a_table_cut_down_to_other_rows_than_were_audited_has_no_stop(loop):
    before = exported(loop)
    kept = before.index[before["jalbounds_picked"] == ""][:60]
    if loop("status")["scope"] == "table":
        edit(loop, lambda rows: pd.concat([rows, table_of(660)[600:].assign(y="")]))
        loop("status")
        kept = [f"n{at}" for at in range(600, 660)]
    edit(loop, lambda rows: rows[rows.id.isin(kept)])
    status = loop("status")
    assert not status["stop"] and status["counts"]["rows"] == 60


def test_a_deletion_that_spares_the_labelled_rows_takes_a_new_audit(finished, tmp_path):
    loop = Loop(tmp_path, table_of(600), Y[:600], given=10)
    shutil.copytree(finished["new"], tmp_path, dirs_exist_ok=True)
    blank = exported(loop).query("jalbounds_labelled_by == 'model'").index
    edit(loop, lambda rows: rows[~rows.id.isin(blank[::3])])
    status = loop("status")
    assert not status["stop"] and status["guarantee"] == "indicative"
    status = loop.finish()
    assert status["stop"] and any("were deleted" in one for one in status["assumptions"])


def test_taking_new_rows_out_again_restores_the_stop(loop):
    original = loop.table.read_bytes()
    edit(loop, lambda rows: pd.concat([rows, table_of(900)[600:].assign(y="")]))
    assert not loop("status")["stop"]
    loop.table.write_bytes(original)
    assert loop("status")["stop"] and not loop.next()["rows"]


@pytest.mark.parametrize("scope", ["new", "table"])
def test_your_own_predictions_keep_their_certificate_for_the_first_rows(tmp_path, scope):
    table = table_of(900).assign(guess=Y)
    loop = Loop(tmp_path, table[:600], Y[:600])
    before = loop.finish("--goal", 0.1, "--predictions", "guess", "--unseen", "--scope", scope)
    edit(loop, lambda rows: pd.concat([rows, table[600:].assign(y="")]))
    status, loop.y = loop("status"), Y
    assert not status["stop"] and status["bound"] == before["bound"] and "600 rows" in status["subject"]
    assert loop.finish()["stop"]


@pytest.mark.parametrize("renumbered", [False, True])
def test_row_numbers_identify_rows_unless_they_were_given_afresh(tmp_path, renumbered):
    table = pd.DataFrame({"id": np.arange(1, 61), "a": np.arange(60) % 6, "b": np.arange(60) // 6 + 0.5})
    loop = Loop(tmp_path, table, Y[:60])
    loop("query", "--target", "y", "--sheet", loop.sheet, "--batch", 60, "--group", "")
    loop.fill()
    loop("label", loop.sheet)
    if renumbered:
        edit(loop, lambda rows: rows.drop(57).assign(id=np.arange(1, 60)))
    else:
        edit(
            loop,
            lambda rows: pd.concat(
                [rows.assign(a=rows.a + 9 * rows.id.isin([20, 21])), rows[19:20].assign(id=61)]
            ),
        )
    assert list(exported(loop)["y"]) == ([*Y[:57], *Y[58:60]] if renumbered else [*Y[:60], ""])


def test_equal_rows_keep_their_own_labels_by_an_ignored_column(tmp_path):
    table = pd.DataFrame({"a": np.arange(60) % 3, "id": [f"n{at}" for at in range(60)]})
    loop = Loop(tmp_path, table, Y[:60])
    loop("query", "--target", "y", "--sheet", loop.sheet, "--batch", 20, "--ignore", "id", "--group", "")
    edit(loop, lambda rows: rows[::-1])
    by_id(loop)
    loop("label", loop.sheet)
    labels = exported(loop)["y"].loc[lambda y: y != ""]
    assert len(labels) == 20 and all(label == Y[int(name[1:])] for name, label in labels.items())


def test_an_edited_text_keeps_its_label_but_a_new_last_row_does_not_take_one(tmp_path):
    texts = [f"this is the text number {at} about {Y[at]}" for at in range(40)]
    loop = Loop(tmp_path, pd.DataFrame({"text": texts}), Y[:40])
    loop("query", "--target", "y", "--sheet", loop.sheet, "--batch", 40, "--group", "")
    loop.fill()
    loop("label", loop.sheet)
    edit(loop, lambda rows: rows.replace({texts[7]: "this was mended", texts[39]: "quite another one"}))
    loop("export", tmp_path / "out.csv")
    assert [row["y"] for row in read_rows(tmp_path / "out.csv")] == [*Y[:39], ""]


def test_a_file_that_goes_by_the_tables_order_is_not_guessed_at(tmp_path):
    loop = Loop(tmp_path, table_of(600), Y[:600])
    pd.DataFrame({"prediction": Y[:600]}).to_csv(tmp_path / "p.csv", index=False)
    loop.next("--goal", 0.1, "--predictions", tmp_path / "p.csv")
    edit(loop, lambda rows: rows[::-1])
    assert "was sorted or has lost rows" in refusal("status", loop.table)
