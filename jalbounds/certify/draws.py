"""Random draws of rows to audit, with the record that their bound needs."""

import dataclasses
import hashlib
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from jalbounds.checks import check_count, check_weights, require
from jalbounds.inputs.arrays import to_numpy

_FORMAT = 1

Position = Annotated[int, msgspec.Meta(ge=0)]
Chance = Annotated[float, msgspec.Meta(gt=0, le=1)]


class _Stored(msgspec.Struct):
    rows: Annotated[list[Position], msgspec.Meta(min_length=1)]
    probabilities: list[Chance]
    least_probability: Chance
    pool_size: Position
    used: list[Position]
    kind: Literal["uniform", "weighted", "set-aside"]

    def __post_init__(self) -> None:
        require(len(self.probabilities) == len(self.rows), "`probabilities` needs one entry for each row")
        require(self.least_probability <= min(self.probabilities), "`least_probability` is not the least")
        require(max(self.rows + self.used) < self.pool_size, "`rows` or `used` go beyond `pool_size`")
        listed = self.used + (list(set(self.rows)) if self.kind == "weighted" else self.rows)
        require(len(set(listed)) == len(listed), "`rows` and `used` name a row twice")


@dataclasses.dataclass(frozen=True)
class AuditDraw:
    """Rows to label for an audit. Keep it: the bound needs their order and their probabilities."""

    rows: np.ndarray
    """Positions in the pool, in the order drawn. Only a weighted draw repeats a row."""
    probabilities: np.ndarray
    """For each entry of `rows`, that row's probability under the distribution drawn from."""
    least_probability: float
    """The smallest probability of any row that could have been drawn."""
    pool_size: int
    used: np.ndarray
    """The sorted rows that were kept out of the draw."""
    kind: str
    """`uniform` or `weighted` for a finished model; `set-aside` before any model."""

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON, which `from_dict` reads back."""
        fields = {name: np.asarray(value).tolist() for name, value in dataclasses.asdict(self).items()}
        return {"format": _FORMAT, **fields}

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> "AuditDraw":
        """Read what `to_dict` wrote. A key that is missing or wrong raises `ValueError`."""
        version = record.get("format")
        require(version == _FORMAT, f"this draw has format {version}, and this jalbounds reads {_FORMAT}")
        plain = {key: np.asarray(value).tolist() for key, value in record.items()}
        try:
            stored = msgspec.convert(plain, _Stored)
        except msgspec.ValidationError as error:
            raise ValueError(f"this draw is damaged, so restore it from a backup: {error}") from None
        rows, used = np.array(stored.rows), np.array(stored.used, int)
        chances = np.array(stored.probabilities)
        return cls(rows, chances, stored.least_probability, stored.pool_size, used, stored.kind)


def draw_audit(
    pool_size: int, size: int, *, used: Any = (), q: Any = None, set_aside: bool = False, seed: int = 0
) -> AuditDraw:
    """Draw `size` rows to label for an audit. A larger `size` with the same seed extends the draw.
    Draws from different rows are independent, whatever their seeds.

    For a finished model, pass as `used` the rows (positions or a mask) whose labels went into it. The
    draw is from the others: uniform and without repeats, or with replacement from weights `q`.

    With `set_aside=True`, draw before anything else and keep the rows out of scaling, selection and
    training. They then serve every later model, and speak of the population behind an i.i.d. pool.

    >>> draw = draw_audit(100, 5, used=range(90))
    >>> bool((draw.rows >= 90).all()), draw.least_probability
    (True, 0.1)
    """
    check_count("pool_size", pool_size)
    check_count("size", size)
    used = as_positions("used", used, pool_size)
    left = np.setdiff1d(np.arange(pool_size), used)
    require(
        not set_aside or (used.size == 0 and q is None),
        "rows can be set aside only uniformly and at the start: those left after selection are not "
        "a sample of the population. Audit the finished model instead",
    )
    require(
        size <= len(left) or (q is not None and len(left) > 0),
        f"cannot draw {size} audit rows: {len(left)} are left",
    )
    # Each set of rows to draw from has a stream of its own. On a shared one, a draw would fall beside the
    # rows of an earlier draw or split, and in a sorted table a model does best beside its training rows.
    # Rows that are set aside need none: their bound takes the pool to be i.i.d.
    stream = 1 if set_aside else int.from_bytes(hashlib.sha256(left.astype("<i8").tobytes()).digest()[:16])
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream,)))
    if q is None:
        rows, chance = rng.permutation(left)[:size], 1 / len(left)
        kind = "set-aside" if set_aside else "uniform"
        return AuditDraw(rows, np.full(size, chance), chance, pool_size, used, kind)
    weights = to_numpy(q).astype(float)
    check_weights("q", weights, pool_size)
    require(
        (weights[left] > 0).all(),
        lambda: f"q is 0 in row {left[weights[left].argmin()]}; every row left needs a chance to be drawn",
    )
    chances = weights[left] / weights[left].sum()
    picks = rng.choice(len(left), size, p=chances)
    return AuditDraw(left[picks], chances[picks], float(chances.min()), pool_size, used, "weighted")


def as_positions(name: str, rows: Any, pool_size: int) -> np.ndarray:
    """Sorted distinct positions, from positions or from a boolean mask."""
    rows = to_numpy(sorted(rows) if isinstance(rows, set | frozenset) else rows)
    if rows.dtype == bool:
        require(rows.shape == (pool_size,), f"a mask for {name} must have shape ({pool_size},)")
        return np.flatnonzero(rows)
    require(
        rows.ndim == 1 and (rows.size == 0 or rows.dtype.kind in "iu"),
        f"{name} must be a vector of row positions or a boolean mask",
    )
    require(
        ((rows >= 0) & (rows < pool_size)).all(),
        lambda: (
            f"{name} names row {rows[(rows < 0) | (rows >= pool_size)][0]}, "
            f"but the pool has rows 0 to {pool_size - 1}"
        ),
    )
    return np.unique(rows).astype(int)
