"""The keys under which a record and a campaign's state are stored as JSON. See docs/reference.md."""

import dataclasses
import functools
import types
import typing
from typing import Any

import msgspec

from jalbounds.campaign.samples import AuditSample
from jalbounds.campaign.source import SourceSummary
from jalbounds.campaign.state import AuditState, CampaignState, ModelEstimate, PastAudit, Reuse, TableAudit
from jalbounds.campaign.storage.record import Record, StoredBatch, StoredGroups
from jalbounds.certify.metrics import Goal
from jalbounds.core.checks import require
from jalbounds.data.features.distance import Separation

RECORD_FORMAT = 4


def stored_keys(entries: str) -> dict[str, str]:
    """Each stored key and the field that it fills, from entries `key:field`, or `key` while both agree.

    So to rename a field, add its new name after a colon. The files then stay as they are.
    """
    return {entry.split(":")[0]: entry.split(":")[-1] for entry in entries.split()}


_KEYS: dict[type, str] = {
    Record: """loop:name target rows fingerprints sketches ignored hidden task goal metric positive max_loss
        tolerance classes distance missing worksheet encoder embeddings predictions unseen groups campaign
        earlier_checks batches labels skipped replaced by_value thousands unsigned source source_summary
        in_source scope first_rows first_fingerprints deleted copied""",
    SourceSummary: "identity rows distance",
    Separation: "ratio columns",
    StoredGroups: "codes basis stated column drawn_by",
    StoredBatch: "design rows probability",
    CampaignState: """goal delta seed by_hand classes unseen reserve released asked first:first_answers budget
        audits estimate audit certified table_audit past progress notice""",
    Goal: "metric:metric_name level positive task max_loss tolerance scope",
    AuditSample: "rows uniform given given_share drawn grouped_by trained covers",
    ModelEstimate: "model basis labels classes scale risk weight needed doubted by_class confusions",
    AuditState: """goal estimate sample share aim expected trust counts_given tests_unlabelled reuse reached
        predictions met""",
    TableAudit: "goal model scale share covers predictions doubts rows chances bets aims given trained",
    Reuse: "share size models blind proved",
    PastAudit: "model labels losses expected",
}
SCHEMAS = {kind: stored_keys(entries) for kind, entries in _KEYS.items()}
_ONLY_IF_SET = stored_keys(
    """tolerance source source_summary in_source scope table_audit by_class confusions covers first_rows
    first_fingerprints deleted copied progress"""
)
"""These keys are left out while their fields have the default."""

_hints = functools.cache(functools.partial(typing.get_type_hints, include_extras=True))


def _defaults(kind: type) -> dict[str, Any]:
    optional = (field for field in dataclasses.fields(kind) if field.default is not dataclasses.MISSING)
    return {field.name: field.default for field in optional if field.name in _ONLY_IF_SET}


def to_stored(value: Any) -> Any:
    """A record, a state or a part of one, for `json.dumps`."""
    if type(value) in SCHEMAS:
        stored = {key: to_stored(getattr(value, field)) for key, field in SCHEMAS[type(value)].items()}
        defaults = _defaults(type(value))
        return {key: one for key, one in stored.items() if key not in defaults or one != defaults[key]}
    is_nested = isinstance(value, list) and value and type(value[0]) in SCHEMAS
    return [to_stored(one) for one in value] if is_nested else value


def from_stored(kind: Any, stored: Any, key: str = "") -> Any:
    """Undo `to_stored`. A key that is lost, unknown or of the wrong kind is named in a `ValueError`."""
    inner = next((one for one in typing.get_args(kind) if one in SCHEMAS), None)
    if inner and isinstance(kind, types.UnionType):
        return None if stored is None else from_stored(inner, stored, key)
    if inner:
        return [from_stored(inner, one, key) for one in from_stored(list, stored, key)]
    if kind not in SCHEMAS:
        try:
            return msgspec.convert(stored, kind, str_keys=True)
        except msgspec.ValidationError as error:
            raise ValueError(f"`{key}`: {error}") from None
    fields, stored, hints = SCHEMAS[kind], from_stored(dict, stored, key), _hints(kind)
    stored = _defaults(kind) | stored
    for fault, keys in ("unknown", stored.keys() - fields.keys()), ("missing", fields.keys() - stored.keys()):
        require(not keys, f"the key `{min(keys, default='')}` is {fault}")
    return kind(**{field: from_stored(hints[field], stored[key], key) for key, field in fields.items()})
