"""What a loop remembers between commands, and its file. docs/labelling-loop.md describes the format."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from jalbounds.tables.write import replacing

FORMAT = 1


@dataclasses.dataclass
class Batch:
    """Rows asked for together, to train on."""

    design: str
    """`chosen`, `adaptive` or `sampled`."""
    rows: list[int]
    """In the order picked. A `sampled` batch is drawn with replacement, so it may repeat a row."""
    probability: float | None = None
    """Each row's chance in each draw of a `sampled` batch."""


@dataclasses.dataclass
class AuditRows:
    """Rows drawn at random to judge a model, and so kept out of selection and training."""

    kind: str
    """`set-aside` at the start, or `uniform` for a finished model."""
    rows: list[int]
    """In the order drawn."""
    probability: float
    used: list[int]
    """The rows that a `uniform` draw left out."""
    sizes: list[int] = dataclasses.field(default_factory=list)
    """How many of `rows` had been asked for after each sheet."""

    @property
    def asked(self) -> list[int]:
        return self.rows[: self.sizes[-1]] if self.sizes else []


@dataclasses.dataclass
class Record:
    """Everything about a loop except the table itself."""

    target: str
    rows: int
    fingerprints: dict[str, str] = dataclasses.field(default_factory=dict)
    ignored: list[str] = dataclasses.field(default_factory=list)
    task: str | None = None
    goal: float | None = None
    max_loss: float | None = None
    batches: list[Batch] = dataclasses.field(default_factory=list)
    audits: list[AuditRows] = dataclasses.field(default_factory=list)
    """The last one is in force; the labels of earlier ones have become training labels."""
    checks: list[str] = dataclasses.field(default_factory=list)
    """A digest of each model checked against an audit, in order: the t-th spent δ/(t·(t+1))."""
    blind_models: list[str] = dataclasses.field(default_factory=list)
    """Digests of predictions that were shown before the audit in force had any label."""
    labels: dict[int, str] = dataclasses.field(default_factory=dict)
    skipped: list[int] = dataclasses.field(default_factory=list)
    replaced: list[tuple[int, str]] = dataclasses.field(default_factory=list)
    """Labels that a correction took the place of."""

    @property
    def audit(self) -> AuditRows | None:
        return self.audits[-1] if self.audits else None


class RecordFile:
    """Loads and saves a record, and refuses to save over what another command wrote in between."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._seen = self._read()

    def _read(self) -> bytes | None:
        return self.path.read_bytes() if self.path.exists() else None

    @property
    def exists(self) -> bool:
        return self._seen is not None

    def load(self) -> Record | None:
        if self._seen is None:
            return None
        try:
            fields = json.loads(self._seen)
            version = fields.pop("format")
            record = _from_fields(fields) if version == FORMAT else None
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise ValueError(
                f"{self.path} is damaged, or is no loop's record ({error}); restore it from a backup, "
                "or move it away, start again and hand in your sheets once more"
            ) from None
        if record is None:
            raise ValueError(
                f"{self.path} has format {version}; this jalbounds reads {FORMAT}, so upgrade it"
            )
        return record

    def save(self, record: Record) -> None:
        fields = {"format": FORMAT, **dataclasses.asdict(record)}
        lines = [
            f"{json.dumps(name)}: {json.dumps(value, allow_nan=False)}" for name, value in fields.items()
        ]
        text = "{\n " + ",\n ".join(lines) + "\n}\n"
        if text.encode() == self._seen:
            return
        with replacing(self.path) as file:
            file.write(text)
            if self._read() != self._seen:
                raise ValueError(f"another command changed {self.path} meanwhile; run this one again")
        self._seen = text.encode()


def _from_fields(fields: dict[str, Any]) -> Record:
    record = Record(**fields)
    record.batches = [Batch(**batch) for batch in fields["batches"]]
    record.audits = [AuditRows(**audit) for audit in fields["audits"]]
    record.labels = {int(row): str(label) for row, label in fields["labels"].items()}
    groups = [
        record.labels,
        record.skipped,
        *(b.rows for b in record.batches),
        *(a.rows for a in record.audits),
    ]
    if not all(0 <= row < record.rows for group in groups for row in group):
        raise ValueError("it names a row outside the table")
    return record
