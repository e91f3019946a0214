"""Keep the files that a command makes from anybody who may not read the tables that they come from."""

import contextlib
import contextvars
import dataclasses
import os
import stat
from collections.abc import Iterator
from pathlib import Path

_OWNER = 0o600
_ACCESS_LIST = "system.posix_acl_access"


@dataclasses.dataclass(frozen=True)
class _Access:
    mode: int
    group: int
    listed: bytes | None
    """Its access list, whose mask then stands in the mode in place of the group's bits."""

    @classmethod
    def of(cls, file: Path | int) -> "_Access":
        found, listed = os.stat(file), None
        with contextlib.suppress(OSError, AttributeError):
            listed = os.getxattr(file, _ACCESS_LIST)
        return cls(stat.S_IMODE(found.st_mode), found.st_gid, listed)

    @property
    def for_any_group(self) -> int:
        """The widest mode that is no more open than this, whichever group a file has."""
        everybody = self.mode & self.mode >> 3 & 0o006
        return _OWNER | everybody << 3 | everybody

    def allows(self, other: "_Access") -> int:
        same_people = (self.group, self.listed) == (other.group, other.listed)
        return _OWNER | self.mode & 0o066 if same_people else self.for_any_group


_tables: contextvars.ContextVar[list[_Access] | None] = contextvars.ContextVar("tables", default=None)
_usual_mode = contextvars.ContextVar("usual_mode", default=0o666)


@contextlib.contextmanager
def limited_to(table: Path) -> Iterator[None]:
    """For the length of a command. It narrows the umask too, for what other libraries write."""
    umask = os.umask(0o077)
    tables, usual = _tables.set([]), _usual_mode.set(0o666 & ~umask)
    try:
        os.umask(umask)
        add_limit(table)
        yield
    finally:
        os.umask(umask)
        _tables.reset(tables)
        _usual_mode.reset(usual)


def add_limit(table: Path) -> None:
    """Inside `limited_to`, let one more table limit the files that are made from now on."""
    if (tables := _tables.get()) is not None and os.path.isfile(table):
        tables.append(access := _Access.of(table))
        os.umask(os.umask(0o077) | 0o066 & ~access.for_any_group)


def first_mode() -> int:
    """The mode to create a file with that `share` will give a table's group."""
    mode = 0o666
    for table in _tables.get() or ():
        mode &= table.for_any_group
    return mode


def create(path: Path, replaces: Path) -> int:
    """Open a new file to write. It is as open as the one that it `replaces`, if the tables allow that."""
    old = _Access.of(replaces) if replaces.exists() else None
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    descriptor = os.open(path, flags, _OWNER if old or _tables.get() else 0o666)
    if old or _tables.get():
        _grant(descriptor, old.mode if old else _usual_mode.get(), old)
    return descriptor


def share(path: Path) -> None:
    """Open a file without content to all whom the tables allow."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0))
        _grant(descriptor, 0o666, None)
        os.close(descriptor)


def _grant(descriptor: int, mode: int, old: _Access | None) -> None:
    tables = _tables.get() or []
    model = next((table for table in tables if table.mode & 0o066 & ~table.for_any_group), old)
    # Some file systems have no modes, and only a member of a group may give a file to it.
    if model:
        with contextlib.suppress(OSError, AttributeError):
            os.chown(descriptor, -1, model.group)
            if not model.listed:
                os.removexattr(descriptor, _ACCESS_LIST)
            elif all(model.mode & 0o066 & ~table.allows(model) == 0 for table in tables):
                os.setxattr(descriptor, _ACCESS_LIST, model.listed)
    with contextlib.suppress(OSError, TypeError):
        own = _Access.of(descriptor)
        for table in tables:
            mode &= table.allows(own)
        os.chmod(descriptor, mode)
