"""Bring the stored parts of a model to the present format, in whatever kind of file they lie."""

from collections.abc import Callable
from typing import Any

Fields = dict[str, Any]
"""A dataclass as a header holds it."""

MODEL_VERSION = 3

# The version that added fields to a class, and the values with which an earlier model predicts as it did.
_ADDED: tuple[tuple[int, str, Callable[[Fields], Fields]], ...] = (
    (2, "Encoding", lambda _: {"balance": None}),
    (2, "Code", lambda _: {"text": None}),
    (3, "Code", lambda _: {"numbered": [], "usual": None}),
    (3, "TextCode", lambda fields: {"most_letters": None if fields["encoder"] else 5_000}),
    (3, "Machine", lambda _: {"effects": []}),
)


def migrate_part(name: str, fields: Fields, version: int) -> None:
    """Add what the class of this `name` has gained since model format `version`."""
    for since, owner, added in _ADDED:
        if owner == name and version < since:
            fields.update(added(fields))
