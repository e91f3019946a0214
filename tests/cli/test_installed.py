"""The installed command, in processes of its own."""

import csv
import json
import os
import shutil
import subprocess
import sys
import sysconfig

import numpy as np

from tests.cli.desk import read_rows, run, write_rows

COMMAND = shutil.which("jalbounds", path=sysconfig.get_path("scripts"))

# Dies with no clean-up, as a killed process does, just before the n-th file would take its place.
KILLED_WHILE_WRITING = """
import itertools, os, sys
from jalbounds.cli import main
replace, count = os.replace, itertools.count(1)
os.replace = lambda *paths: os._exit(137) if next(count) == int(sys.argv[1]) else replace(*paths)
main(sys.argv[2:])
"""


def write_messy_table(path):
    rng = np.random.default_rng(0)
    truth, rows = (
        {},
        [["Field survey 2024"], [], ["ID", "Length", "Mass", "Site", "Unit", "Remark", "Region"]],
    )
    for count in range(80):
        name, region = f"B{count:03}", ["NA", "EU", "-other"][count % 3]
        length, mass = (f"{value:.2f}".replace(".", ",") for value in rng.normal(3 * (count % 3), 1, 2))
        site = rng.choice(["north", "North ", "south"])
        truth[name] = region
        rows.append([name, length, mass if count % 11 else "?", site, "cm", f"=seen; twice {count}", ""])
    rows.insert(20, [])
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=";").writerows(rows)
    return truth


def test_two_rounds_on_a_messy_table_keep_every_label_on_its_row(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        done = run(*arguments)
        assert done.status == 0, done.err
        return done.out

    def kill_at_write(count, *arguments):
        command = sys.executable, "-c", KILLED_WHILE_WRITING, str(count), *arguments
        assert subprocess.run(command, capture_output=True).returncode == 137

    table, sheet = tmp_path / "birds.csv", tmp_path / "next.csv"
    truth, answered = write_messy_table(table), {}
    before = table.read_bytes()
    query = "query", "birds.csv", "--target", "region", "--batch", "5", "--sheet", "next.csv", "--json"
    for count in range(2):
        if count == 0:
            kill_at_write(2, *query)
            assert not sheet.exists()
        picked = json.loads(call(*query))["rows"]
        rows = read_rows(sheet, ";")
        assert [row["ID"] for row in rows] == [f"B{row:03}" for row in picked]
        answered |= {row["ID"]: truth[row["ID"]] for row in rows}
        filled = [row | {"Region": truth[row["ID"]]} for row in rows]
        write_rows(sheet, sorted(filled, key=lambda row: row["Mass"]), ",\t"[count])
        if count == 1:
            kill_at_write(1, "label", "birds.csv", "next.csv")
        assert json.loads(call("label", "birds.csv", "next.csv", "--json"))["taken"]["new"] == 5
    call("export", "birds.csv", "all.csv")
    exported = {row["ID"]: row["Region"].lstrip("'") for row in read_rows(tmp_path / "all.csv", ";")}
    assert {name: label for name, label in exported.items() if label} == answered
    assert len(answered) == 10
    assert table.read_bytes() == before


def test_help_and_bad_input_load_no_heavy_library(tmp_path):
    (tmp_path / "t.csv").write_text("a,y\n1,\n2,\n")
    for arguments in (
        ["--help"],
        ["--version"],
        ["next", "--wrong"],
        ["query", "t.csv", "--target", "z"],
        ["query", "t.csv", "--target", "y"],
    ):
        environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
        done = subprocess.run(
            [COMMAND, *arguments], cwd=tmp_path, capture_output=True, text=True, env=environment
        )
        loaded = {line.rsplit("|", 1)[-1].strip() for line in done.stderr.splitlines()}
        assert "typer" in loaded
        assert not loaded & {"ott", "sklearn", "matplotlib", "duckdb"}
        assert ("jax" in loaded) == ("t.csv" in arguments)


def test_compilations_are_kept_in_private_and_a_spoilt_cache_costs_only_time(tmp_path):
    (tmp_path / "t.csv").write_text("a,y\n1.5,p\n2.5,q\n3.5,\n")
    environment = {name: value for name, value in os.environ.items() if "_CACHE" not in name}
    environment |= {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}

    def status(**more):
        command = COMMAND, "status", "t.csv", "--target", "y"
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=environment | more)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    first = status()
    (folder,) = tmp_path.rglob("compiled")
    kept = list(folder.glob("*-cache"))
    assert kept and folder.stat().st_mode & 0o777 == 0o700
    for entry in kept:
        entry.write_bytes(b"spoilt")
    assert status() == first
