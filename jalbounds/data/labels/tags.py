"""A row takes one class. Read labels that are lists, and notice those that name several classes."""

import json
import re
from collections.abc import Iterable

from jalbounds.data.labels.classes import MAX_CLASSES, label_key

ONE_CLASS = (
    "A row takes one class. To label tags, run a loop for each: give the tag a column of yes and no, and its "
    "own Campaign, or its own --target and --loop"
)

_ENTRY = re.compile(
    r"""\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^,\[\]"'\s][^,\[\]]*+)\s*(?:,|\Z)""", re.DOTALL
)
# More different labels than this are refused as too many classes.
_MOST_LABELS = 5 * MAX_CLASSES
_NO_ENTRY = ("null", "NULL", "None", "nan", "NaN")
_DECIMAL = re.compile(r"[-+]?\d+,\d+")
# Names hold the later of these more often, so it takes more to show that they separate classes.
_LIST_MARKS, _NAME_MARKS = (r"[;|]", r","), (r"/", r"\+", r"&", r" and ", r" ")


def list_entries(text: str, *, bare: bool = False) -> list[str] | None:
    """The entries of a list as JSON, Python or Parquet shows it; None for any other text.

    `[other]` and `[0, 10]` may be names, so entries without quotes count only if they may be `bare`.

    >>> list_entries('["up"]'), list_entries("[]"), list_entries("[0, 10]")
    (['up'], [], None)
    """
    if not (text.startswith("[") and text.endswith("]")):
        return None
    inner, at, entries = text[1:-1].strip(), 0, []
    while at < len(inner):
        if not (found := _ENTRY.match(inner, at)):
            return None
        entry, at = found[1].strip(), found.end()
        if entry[0] in "\"'":
            entries.append(_unquoted(entry).strip())
        elif not bare:
            return None
        elif entry not in _NO_ENTRY:
            entries.append(entry)
    return list({label_key(entry): entry for entry in entries if entry}.values())


def _unquoted(entry: str) -> str:
    try:
        return str(json.loads(entry)).encode(errors="replace").decode()
    except ValueError:
        return re.sub(r"\\(.)", r"\1", entry[1:-1])


def without_list(text: str, *, bare: bool = False) -> str:
    """An empty text for an empty list, and the entry of a list of one. A longer list is given in JSON."""
    entries = list_entries(text, bare=bare)
    if entries is None:
        return text
    return json.dumps(entries, ensure_ascii=False) if len(entries) > 1 else "".join(entries)


def several_classes(texts: Iterable[str]) -> str | None:
    """A label that names several classes, as the others show; None if each may be one class's name.

    >>> several_classes(["bill", "refund", "bill;refund"]), several_classes(["yes", "no", "yes/no"])
    ('bill;refund', None)
    """
    keys = {text: label_key(text.replace("\n", ";")) for text in list(dict.fromkeys(texts))[:_MOST_LABELS]}
    if listed := next((text for text in keys if len(list_entries(text) or ()) > 1), None):
        return listed
    alone = set(keys.values())
    for mark in (*_LIST_MARKS, *_NAME_MARKS):
        split = {text: tuple(filter(None, map(str.strip, re.split(mark, key)))) for text, key in keys.items()}
        split = {t: parts for t, parts in split.items() if len(set(parts)) > 1 and not _DECIMAL.fullmatch(t)}
        orders: dict[frozenset[str], set[tuple[str, ...]]] = {}
        for parts in split.values():
            orders.setdefault(frozenset(parts), set()).add(parts)
        # In a path such as `Bacteria;Firmicutes`, each part has its own place.
        leading = {parts[0] for parts in split.values()} | alone
        moving = leading & {part for parts in split.values() for part in parts[1:]}
        for text, parts in split.items():
            are_classes, is_reordered = alone.issuperset(parts), len(orders[frozenset(parts)]) > 1
            is_loose = mark == _LIST_MARKS[0] and len(moving) > 1 and parts[1] in moving
            if (
                (are_classes or is_reordered or is_loose)
                if mark in _LIST_MARKS
                else (are_classes and is_reordered)
            ):
                return text
    return None


def several_classes_message(text: str, place: str) -> str:
    """What to say of a label that `several_classes` found."""
    return (
        f"{place} has {text!r}, which names several classes. {ONE_CLASS}. If it is one class, give it a name "
        "without a separator"
    )
