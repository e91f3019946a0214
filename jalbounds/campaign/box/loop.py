"""A loop on a box: a campaign that the commands keep beside a file of ranges."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path

from jalbounds.campaign.box.campaign import BoxCampaign
from jalbounds.campaign.box.runs import BoxRuns
from jalbounds.campaign.box.storage import BOX_CAMPAIGN
from jalbounds.campaign.box.surrogate import runs_of
from jalbounds.campaign.sheets.ranges import in_words, read_ranges
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.campaign.storage.file import locked
from jalbounds.core.box import Box
from jalbounds.core.checks import require, warn
from jalbounds.data.files.archive import read_archive
from jalbounds.data.files.table import Table, name_key

_USUAL_OUTPUT = "value"


@dataclasses.dataclass
class BoxLoop:
    """Use it inside `changing_box_loop`."""

    campaign: BoxCampaign
    ranges: Table
    path: Path
    saved: Snapshot | None
    """What the file holds; None if the loop has yet to begin."""

    @property
    def now(self) -> Snapshot:
        return self.campaign._now

    @property
    def population(self) -> BoxRuns:
        return runs_of(self.now)

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.campaign.output_names or ()

    def restate(self, goal: float | None, tolerance: float | None) -> None:
        """None keeps what is on record."""
        if goal not in (None, self.campaign.goal):
            self.campaign.goal = goal
        if tolerance not in (None, self.campaign.tolerance):
            self.campaign.tolerance = tolerance

    def save(self) -> None:
        """Call it before a result is shown, since a test spends its share of δ."""
        old = self.saved
        if old is None or old.state != self.now.state or runs_of(old).runs is not self.population.runs:
            self.campaign.save(self.path)
            self.saved = self.now


def has_box_loop(file: Path, place: Path | None) -> bool:
    """A table's record is JSON, and that of a box is a zip archive."""
    if place is None or not place.is_file():
        return _record_path(file, place).is_file()
    with place.open("rb") as record:
        return record.read(2) == b"PK"


@contextlib.contextmanager
def changing_box_loop(
    file: Path,
    place: Path | None,
    target: str | None = None,
    worksheet: str | None = None,
    *,
    may_begin: bool = False,
    may_differ: bool = False,
    delta: float | None = None,
    seed: int | None = None,
) -> Iterator[BoxLoop]:
    """Open the loop, while other commands wait. With `may_differ`, changed ranges get only a warning."""
    path, (box, ranges) = _record_path(file, place), read_ranges(file, worksheet)
    with locked(path):
        if is_begun := path.exists():
            campaign = BoxCampaign.restored(read_archive(path, BOX_CAMPAIGN), path)
        else:
            require(may_begin, f"{file} has no loop yet; begin one with `jalbounds next`")
            campaign = (
                BoxCampaign(box, seed=seed) if delta is None else BoxCampaign(box, delta=delta, seed=seed)
            )
        loop = BoxLoop(campaign, ranges, path, campaign._now if is_begun else None)
        require(delta in (None, loop.now.state.delta), "--delta cannot change once `next` has begun")
        _check_ranges(loop, box, may_differ)
        _name_outputs(loop, target)
        yield loop


def _record_path(file: Path, place: Path | None) -> Path:
    return place or file.with_name(f"{file.name}.jalbounds.npz")


def _check_ranges(loop: BoxLoop, box: Box, may_differ: bool) -> None:
    """An audit speaks of one box, and its draws are from that."""
    require(loop.campaign.box.names is not None, f"the box in {loop.path} has no names for a sheet's columns")
    old, new, file = in_words(loop.campaign.box), in_words(box), loop.ranges.path
    name = next((name for name in new | old if old.get(name) != new.get(name)), None)
    if name is None:
        return
    change = (
        f"{file} has changed since the loop in {loop.path} began: {name!r} was {old.get(name, 'no input')}, "
        f"and is now {new.get(name, 'no input')}"
    )
    require(
        may_differ,
        f"{change}. Undo that; or keep your runs in a new loop: write them to a file with "
        "`jalbounds export`, and give that to `jalbounds next` as --sheet, with --loop NEW.npz",
    )
    warn(change)


def _name_outputs(loop: BoxLoop, target: str | None) -> None:
    stated = None if target is None else tuple(name.strip() for name in target.split(","))
    if loop.outputs:
        require(
            stated is None or sorted(map(name_key, stated)) == sorted(map(name_key, loop.outputs)),
            f"the loop in {loop.path} is for {','.join(loop.outputs)!r}; "
            f"give {target!r} its own with --loop PATH",
        )
        return
    names, shape = stated or (_USUAL_OUTPUT,), loop.population.outputs
    for at, name in enumerate(names):
        require(bool(name), f"--target needs the outputs' names with commas between, got {target!r}")
        is_taken = name in (*(loop.campaign.box.names or ()), *names[:at])
        require(not is_taken, f"two of the sheet's columns would be named {name!r}; change --target")
    # A campaign that was saved in Python may have runs, and no names for their values.
    count = len(names) if shape is None else math.prod(shape)
    require(count == len(names), f"each run in {loop.path} has {count} output(s); name them with --target")
    loop.campaign.output_names = names
