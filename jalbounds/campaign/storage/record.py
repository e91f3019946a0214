"""What a loop remembers between commands. docs/formats.md describes the format."""

import hashlib
import json
import secrets
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from jalbounds.campaign.course import Course, upgrade_course
from jalbounds.certify.draws import Chance, Draws, Position
from jalbounds.certify.metrics import MetricName
from jalbounds.core.checks import require
from jalbounds.data.groups.partition import Groups

FORMAT = 4

_FORMAT_3_KEYS = dict.fromkeys(
    ("worksheet", "encoder", "embeddings", "predictions", "measure", "positive", "campaign")
)
_FORMAT_4_KEYS = {"groups": None, "classes": None, "unseen": None, "fit": None}

Positive = Annotated[float, msgspec.Meta(gt=0)]
Label = Annotated[str, msgspec.Meta(pattern=r"\S")]


class _Strict(msgspec.Struct, forbid_unknown_fields=True):
    """No field has a default, so that a key which is lost is noticed."""


class StoredBatch(_Strict):
    """Rows asked for together, to train on."""

    design: Literal["chosen", "adaptive", "sampled"]
    rows: list[Position]
    """In the order picked. A `sampled` batch is drawn with replacement, so it may repeat a row."""
    probability: Chance | None
    """Each row's chance in each draw of a `sampled` batch."""


class StoredAudit(_Strict):
    """Rows drawn at random to judge a model, and so kept out of selection and training."""

    kind: Literal["set-aside", "uniform"]
    """`set-aside` at the start, or `uniform` for a finished model."""
    rows: list[Position]
    """In the order drawn."""
    probability: Chance
    used: list[Position]
    """The rows that a `uniform` draw left out."""
    sizes: list[Annotated[int, msgspec.Meta(gt=0)]]
    """How many of `rows` had been asked for after each sheet."""
    corrections: Position
    """How many labels had been replaced when the rows were drawn."""
    checks: Position
    """How many checks had been made by then."""
    by_group: bool
    """Whether each row was drawn for one of the record's groups."""

    def __post_init__(self) -> None:
        listed, steps = self.rows + self.used, [*self.sizes, len(self.rows)]
        require(len(set(listed)) == len(listed), "`rows` and `used` name a row twice")
        require(steps == sorted(steps), "`sizes` must grow, and stay within `rows`")

    @property
    def asked(self) -> list[int]:
        return self.rows[: self.sizes[-1]] if self.sizes else []

    def draws(self, groups: Groups) -> Draws:
        rows, chance = np.array(self.asked), self.probability
        rounds = np.searchsorted(self.sizes, np.arange(len(rows)), side="right")
        chances, used = np.full(len(rows), chance), np.array(self.used, int)
        codes = groups.codes if self.by_group else None
        return Draws(rows, chances, chance, len(groups.codes), used, self.kind, rounds, codes)


class StoredGroups(_Strict):
    """The rows that belong together. The fields are those of `Groups`."""

    codes: list[Position]
    """Empty if each row stands alone."""
    basis: str
    stated: bool
    column: str | None
    drawn_by: list[Position] | None

    @classmethod
    def of(cls, groups: Groups) -> "StoredGroups":
        drawn_by = None if groups.drawn_by is None else groups.drawn_by.tolist()
        return cls(
            groups.codes.tolist() if groups else [], groups.basis, groups.stated, groups.column, drawn_by
        )

    def read(self, rows: int) -> Groups:
        drawn_by = None if self.drawn_by is None else np.array(self.drawn_by)
        return Groups(np.array(self.codes or range(rows)), self.basis, self.stated, self.column, drawn_by)


class Inheritance(_Strict):
    """What a loop that began in format 1 must still allow for."""

    sheet_rows: list[Position]
    """The rows that may come back in a sheet that does not name its loop."""
    tidied: list[Position]
    """The rows whose labels were stored as plain numbers, and not as they were typed."""


class Record(_Strict):
    """Everything about a loop except the table itself."""

    loop: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{8}$")]
    """A random name, which the loop's sheets carry."""
    target: str
    rows: Position
    fingerprints: dict[str, str]
    sketches: dict[str, tuple[Positive, float, float]]
    ignored: list[str]
    hidden: list[str]
    """Columns of a model's predictions, which no sheet shows."""
    task: Literal["classification", "regression"] | None
    goal: Positive | None
    max_loss: Positive | None
    metric: Literal["euclidean", "cosine"]
    missing: list[str] | None
    """The marks for no label; None until the user has said."""
    batches: list[StoredBatch]
    audits: list[StoredAudit]
    """The last one is in force; the labels of earlier ones have become training labels."""
    checks: list[str]
    """A digest of each model checked against an audit, in order."""
    discounts: list[Chance]
    """For each check, its factor: the t-th spent that times δ/(t·(t+1))."""
    blind_models: list[str]
    """Digests of predictions that were shown before the audit in force had any label."""
    labels: dict[int, Label]
    """As they were typed."""
    skipped: list[Position]
    replaced: list[tuple[Position, Label]]
    """Labels that a correction took the place of."""
    witnessed: dict[int, Label]
    """Labels in the table's own column, as a check first saw them."""
    inherited: Inheritance | None
    worksheet: str | None
    encoder: str | None
    embeddings: str | None
    predictions: str | None
    """A file is named from the table's folder."""
    measure: MetricName | None
    """The goal's metric; None until `next` has been run."""
    positive: str | None
    campaign: Course | None
    """Once there is one, `audits` and `checks` are history."""
    groups: StoredGroups | None
    """None until they are first needed."""
    classes: list[str] | None
    unseen: str | None
    """A digest of the predictions whose model, as the user has stated, never saw the table."""
    fit: tuple[str, str] | None
    """Without a campaign: digests of what the model was last trained on, and of that model."""

    def __post_init__(self) -> None:
        named = {
            "labels": list(self.labels),
            "skipped": self.skipped,
            "replaced": [row for row, _ in self.replaced],
            "witnessed": list(self.witnessed),
            "batches": [row for batch in self.batches for row in batch.rows],
            "audits": [row for audit in self.audits for row in audit.rows + audit.used],
            "inherited": self.inherited.tidied if self.inherited else [],
            "campaign": self.campaign.named_rows if self.campaign else [],
        }
        for key, rows in named.items():
            require(all(0 <= row < self.rows for row in rows), f"`{key}` names a row beyond `rows`")
        for codes in filter(None, (self.groups.codes, self.groups.drawn_by) if self.groups else ()):
            require(len(codes) == self.rows, "`groups` needs one entry for each row")
            require(max(codes) + 1 == len(set(codes)), "`groups` skips a number")
        require(len(self.discounts) == len(self.checks), "`discounts` needs one entry for each of `checks`")

    @property
    def audit(self) -> StoredAudit | None:
        return self.audits[-1] if self.audits and self.campaign is None else None

    @property
    def draws(self) -> Draws:
        """The rows that were asked for to train on."""
        sizes = [len(batch.rows) for batch in self.batches]
        first = self.batches[0].design if self.batches else ""
        rows = np.array([row for batch in self.batches for row in batch.rows], int)
        chances = np.repeat([batch.probability or np.nan for batch in self.batches], sizes)
        kind, rounds = "weighted" if first == "sampled" else first, np.repeat(np.arange(len(sizes)), sizes)
        return Draws(rows, chances, chances.min(initial=1.0), self.rows, rows[:0], kind, rounds)

    @property
    def asked(self) -> list[int]:
        """Every row that has been in one of the loop's sheets."""
        audited = [row for audit in self.audits for row in audit.asked]
        return list(
            dict.fromkeys(self.draws.rows.tolist() + audited + (self.campaign.asked if self.campaign else []))
        )


def blank_record(target: str, rows: int) -> Record:
    """The record of a loop that is about to begin."""
    lists = ("ignored", "batches", "audits", "checks", "blind_models", "skipped", "replaced")
    fields: dict[str, Any] = {key: [] for key in lists} | dict.fromkeys(("task", "goal", "max_loss"))
    fields |= {"target": target, "rows": rows, "fingerprints": {}, "labels": {}}
    fields = _with_format_2_keys(fields, secrets.token_hex(4))
    return msgspec.convert(fields | _FORMAT_3_KEYS | _FORMAT_4_KEYS, Record)


def parse_record(stored: bytes) -> Record:
    """Read a record of this format or an earlier one. `ValueError` says what is wrong with it."""
    try:
        fields = msgspec.json.decode(stored.removeprefix(b"\xef\xbb\xbf"), type=dict[str, Any])
        version = msgspec.convert(fields, _Versioned).format
        del fields["format"]
        if version > FORMAT:
            raise ValueError(f"has format {version}; this jalbounds reads up to {FORMAT}, so upgrade it")
        if version == 1:
            # The same name at every reading, since a sheet may carry it before the record is saved.
            fields = _with_format_2_keys(fields, hashlib.sha256(stored).hexdigest()[:8])
        fields |= _FORMAT_3_KEYS if version < 3 else {}
        record = msgspec.convert(
            _with_format_4_keys(fields) if version < 4 else fields, Record, str_keys=True
        )
    except (msgspec.MsgspecError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise ValueError(
            f"is damaged, or is no loop's record ({error}); correct it or restore a backup. Failing that, "
            "move it away, begin again, and hand in your sheets with `jalbounds label --other-loop`"
        ) from None
    if version == 1:
        record.inherited = Inheritance(record.asked, list(record.labels))
    return record


def record_text(record: Record) -> str:
    """JSON with one line for each key."""
    fields = {"format": FORMAT, **msgspec.to_builtins(record)}
    lines = [f"{json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in fields.items()]
    return "{\n " + ",\n ".join(lines) + "\n}\n"


class _Versioned(msgspec.Struct):
    format: Annotated[int, msgspec.Meta(ge=1)]


class _Migrated(msgspec.Struct):
    audits: list[dict[str, Any]]
    checks: list[str]


def _with_format_2_keys(fields: dict[str, Any], name: str) -> dict[str, Any]:
    old = msgspec.convert(fields, _Migrated)
    return fields | {
        "loop": name,
        "hidden": [],
        "sketches": {},
        "metric": "euclidean",
        "missing": None,
        "audits": [audit | {"corrections": 0, "checks": 0} for audit in old.audits],
        "discounts": [1.0] * len(old.checks),
        "witnessed": {},
        "inherited": None,
    }


def _with_format_4_keys(fields: dict[str, Any]) -> dict[str, Any]:
    audits = [audit | {"by_group": False} for audit in msgspec.convert(fields, _Migrated).audits]
    course = fields["campaign"] and upgrade_course(fields["campaign"])
    return fields | _FORMAT_4_KEYS | {"audits": audits, "campaign": course}
