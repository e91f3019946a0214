"""Who may read the files that the commands make, what a kill leaves, and folders without `flock`."""

import errno
import fcntl
import os
import stat
import struct
import subprocess
import sys
import threading

import numpy as np
import pytest

import jalbounds as jb
from tests.cli.desk import Desk, as_json, read_rows, refusal, run, write_rows


@pytest.fixture
def desk(tmp_path):
    umask = os.umask(0o022)
    yield Desk(tmp_path, labelled=20)
    assert os.umask(umask) == 0o022


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def other_group():
    groups = {*os.getgroups(), *([54321] if os.geteuid() == 0 else [])} - {os.getegid()}
    return min(groups) if groups else pytest.skip("this user has only one group")


def watch(monkeypatch, folder):
    """Each file's name, mode and group, whenever any file has been opened, changed or moved."""
    seen = set()

    def watched(call):
        def wrapper(*given, **options):
            result = call(*given, **options)
            seen.update((one.name, mode(one), one.stat().st_gid) for one in folder.iterdir())
            return result

        return wrapper

    for name in ("open", "chmod", "fchmod", "chown", "fsync", "replace"):
        monkeypatch.setattr(os, name, watched(getattr(os, name)))
    return seen


@pytest.mark.parametrize("allowed", [0o600, 0o640])
def test_no_file_is_ever_more_open_than_the_table(desk, monkeypatch, allowed):
    group = other_group() if allowed & 0o070 else os.getegid()
    os.chown(desk.table, -1, group)
    desk.table.chmod(allowed)
    folder, loop = desk.folder, ("--loop", desk.folder / "loop.json")
    seen = watch(monkeypatch, folder)
    as_json("next", desk.table, "--target", "y", "--goal", 0.1, "--sheet", folder / "next.xlsx", *loop)
    as_json("export", desk.table, folder / "all.csv", "--model", folder / "model.npz", *loop)
    as_json("predict", desk.table, desk.table, folder / "predicted.csv", *loop)
    assert {name.rpartition(".")[2] for name, _, _ in seen} == {"csv", "xlsx", "json", "npz", "lock", "tmp"}
    assert not [one for one in seen if one[1] & ~allowed or (one[1] & 0o070 and one[2] != group)]
    assert {mode(path) for path in folder.iterdir()} == {allowed}


def test_a_group_that_cannot_be_given_the_file_is_replaced_by_no_other(desk, monkeypatch):
    os.chown(desk.table, -1, other_group())
    desk.table.chmod(0o640)

    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "chown", refuse)
    desk.draw_audit(5)
    assert mode(desk.record) == mode(desk.sheet) == 0o600


def test_an_access_list_that_shuts_out_the_group_goes_with_the_rows(desk):
    # The owner and user 54321 may read. The mode then shows 0640, though the group may not.
    entries = [(1, 6, -1), (2, 4, 54321), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    listed = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(desk.table, "system.posix_acl_access", listed)
    except (OSError, AttributeError):
        pytest.skip("this file system has no access lists")
    desk.draw_audit(5)
    assert os.getxattr(desk.sheet, "system.posix_acl_access") == listed


def test_files_follow_the_table_and_the_rows_that_are_predicted(desk):
    desk.table.chmod(0o444)
    desk.query()
    assert mode(desk.record) == mode(desk.sheet) == 0o644
    write_rows(new := desk.folder / "new.csv", read_rows(desk.table))
    new.chmod(0o600)
    as_json("predict", desk.table, new, out := desk.folder / "out.csv")
    assert (mode(out), mode(desk.record)) == (0o600, 0o644)
    desk.table.chmod(0o600)
    desk.answer()
    assert mode(desk.record) == 0o600


KILLED = """
import os, pathlib, signal, sys
from jalbounds.data.files.write import write_csv
os.replace = lambda *paths: os.kill(os.getpid(), signal.SIGKILL)
write_csv(pathlib.Path(sys.argv[1]), [["a", "row"]], ",", None)
"""


def test_what_a_kill_left_is_removed_and_nothing_else(desk):
    desk.draw_audit(5)
    (foreign := desk.folder / ".notes.csv.123.tmp").write_text("another program's")
    (desk.folder / f".{desk.record.name}.123.tmp").write_text("{")
    assert subprocess.run([sys.executable, "-c", KILLED, desk.folder / "all.csv"]).returncode < 0
    assert list(desk.folder.glob(".all.csv*.tmp"))
    as_json("status", desk.table)
    assert list(desk.folder.glob(".*")) == [foreign]


def test_a_file_that_is_being_written_is_not_removed(tmp_path, monkeypatch):
    campaign, replace = jb.Campaign(np.eye(40), goal=0.1), os.replace

    def save_another_first(*paths):
        monkeypatch.undo()
        campaign.save(tmp_path / "second.npz")
        replace(*paths)

    monkeypatch.setattr(os, "replace", save_another_first)
    campaign.save(tmp_path / "first.npz")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["first.npz", "second.npz"]


def test_the_folder_is_synced_once_a_file_has_its_name(desk, monkeypatch):
    synced, fsync = [], os.fsync

    def note(descriptor):
        if os.path.samestat(os.fstat(descriptor), desk.folder.stat()):
            synced.append((desk.record.exists(), desk.sheet.exists()))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", note)
    desk.draw_audit(5)
    assert (True, False) in synced and synced[-1] == (True, True)


@pytest.fixture(params=[errno.ENOTSUP, errno.ENOLCK])
def no_flock(request, monkeypatch):
    def refuse(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", refuse)


def test_a_folder_without_flock_holds_a_loop(desk, no_flock):
    desk.draw_audit(5)
    assert desk.answer()["taken"]["new"] == 5 and not list(desk.folder.glob(".*"))


def test_without_flock_a_second_command_is_kept_out(desk, no_flock, monkeypatch):
    from jalbounds.campaign.storage import file

    desk.draw_audit(5)
    desk.fill()
    monkeypatch.setattr(file, "_PATIENCE", 0.005)
    with file.locked(desk.record):
        other = threading.Thread(target=lambda: said.append(refusal("label", desk.table, desk.sheet)))
        said = []
        other.start()
        other.join()
    assert "--loop" in said[0] and run("label", desk.table, desk.sheet).status == 0


def test_a_folder_without_flock_holds_a_checkpoint(tmp_path, no_flock):
    from jalbounds.api.networks.checkpoint import open_checkpoint

    with open_checkpoint(tmp_path, {}) as checkpoint:
        checkpoint.put("labels", {"rows": np.arange(3)})
        with pytest.raises(ValueError, match="another run is using"), open_checkpoint(tmp_path, {}):
            pass
    with open_checkpoint(tmp_path, {}) as checkpoint:
        assert checkpoint.get("labels")["rows"].tolist() == [0, 1, 2]


def test_a_lock_that_only_another_user_may_write_is_waited_for(tmp_path, monkeypatch):
    from jalbounds.data.files.lock import Lock

    (path := tmp_path / "lock").write_text("theirs")
    opened = os.open

    def as_other_user(name, flags, *more, **options):
        if flags & os.O_RDWR and path.exists() and path.read_text() == "theirs":
            raise PermissionError(errno.EACCES, "Permission denied")
        return opened(name, flags, *more, **options)

    monkeypatch.setattr(os, "open", as_other_user)
    lock = Lock(path)
    with path.open() as theirs:
        fcntl.flock(theirs, fcntl.LOCK_EX)
        assert not lock.acquire(0)
    assert lock.acquire(0)
    lock.release()
