"""Labels that are quantities. Unlike a feature's cell, a label is never guessed at."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

Locate = Callable[[str], str]
"""From a label's text to words that name its cell."""

_QUANTITY = re.compile(
    r"(?P<bracket>\()?(?P<sign>[-+]?)(?P<before>[$€£¥₹]?) ?(?P<inner_sign>-?)"
    r"(?P<whole>[1-9]\d{0,2}(?P<group>[.,' ])\d{3}(?:(?P=group)\d{3})*|\d*)"
    r"(?:(?!(?P=group))(?P<mark>[.,])(?P<fraction>\d*))?(?P<exponent>[eE][-+]?\d+)?"
    r" ?(?P<after>[^\d\s().,+-]{0,8})(?(bracket)\))",
    re.ASCII,
)
_TYPOGRAPHY = str.maketrans("\u00a0\u202f\u2009\u2212\u2019", "   -'")
_CURRENCIES = frozenset("$€£¥₹")
_OTHER_MARK = {".": ",", ",": "."}


class Quantity(NamedTuple):
    """A number as it was typed."""

    value: float
    """With a doubtful mark read as the decimal mark."""
    mark: str
    """The decimal mark that the text shows or implies; empty if it shows none, or a doubtful one."""
    doubtful: str
    """The point or comma of `2.125` or `2,125`, which could also separate thousands."""
    grouped: bool
    """Whether it certainly has thousands separators."""
    unit: str

    @property
    def is_plain(self) -> bool:
        """Whether it is a number even where nobody said that the labels are, unlike `5a`."""
        return self.unit in ("", "%") or self.unit in _CURRENCIES


def parse_quantity(text: str) -> Quantity | None:
    """The finite number that `text` spells, if any.

    >>> parse_quantity("(1.234,5 €)")
    Quantity(value=-1234.5, mark=',', doubtful='', grouped=True, unit='€')
    """
    parts = _QUANTITY.fullmatch(text.translate(_TYPOGRAPHY))
    if parts is None:
        return None
    names = "whole", "group", "mark", "fraction", "exponent"
    whole, group, mark, fraction, exponent = (parts[name] or "" for name in names)
    signs = (parts["bracket"] or "") + parts["sign"] + parts["inner_sign"]
    if not (whole or fraction) or len(signs) > 1:
        return None
    doubtful = ""
    if group in _OTHER_MARK and not mark and whole.count(group) == 1:
        doubtful, mark = ("", group) if exponent else (group, "")
        (whole, fraction), group = whole.split(group), ""
    value = float(f"{'-' * (signs in ('(', '-'))}{whole.replace(group, '') or 0}.{fraction}{exponent}")
    unit = parts["before"] + parts["after"]
    shown = mark or _OTHER_MARK.get(group, "")
    return Quantity(value, shown, doubtful, bool(group), unit) if math.isfinite(value) else None


def settle_marks(
    quantities: Mapping[str, Quantity], marks: Collection[str | None], locate: Locate, *, thousands: bool
) -> dict[str, float]:
    """Each text's value, once a doubtful mark is known to have only one reading.

    `marks` are the decimal marks in use around these labels. A doubtful mark must be the only one of them
    or, where the labels are known to separate `thousands`, its opposite.
    """
    marks = {*marks, *(quantity.mark for quantity in quantities.values())} - {"", None}
    values = {}
    for text, quantity in quantities.items():
        values[text] = quantity.value
        if quantity.doubtful and (marks or {"."}) != {quantity.doubtful}:
            values[text] = round(1000 * quantity.value)
            if not (thousands and len(marks) == 1):
                decimal = f"{quantity.value:.4f}".replace(".", "," if marks == {","} else ".")
                raise ValueError(
                    f"{locate(text)} has {text!r}, which could be {values[text]} or {quantity.value:g}; "
                    f"write {values[text]} or {decimal}, or pass --task classification if it is a class"
                )
    return values


def show_thousands(quantities: Mapping[str, Quantity]) -> bool:
    """Whether a column's style separates thousands: it has `1,234.5` or `1,234,567`, or is money."""
    return any((one.grouped and one.mark) or one.unit in _CURRENCIES for one in quantities.values())


def one_unit(units: Collection[str]) -> bool:
    """Whether these different units mean one. Only a currency may be left off, as it scales nothing."""
    return len(units) == 1 or any(set(units) == {"", currency} for currency in _CURRENCIES)


def check_units(quantities: Mapping[str, Quantity], locate: Locate) -> None:
    """All labels must have the first one's unit."""
    first: dict[str, str] = {}
    for text, quantity in quantities.items():
        first.setdefault(quantity.unit, text)
        if not one_unit(first):
            earlier = next(other for unit, other in first.items() if unit != quantity.unit)
            raise ValueError(
                f"{locate(text)} has {text!r}, but {locate(earlier)} has {earlier!r}; write all labels in "
                "one unit, or pass --task classification if they are classes"
            )


def with_mark(text: str, mark: str) -> str:
    """A label from a sheet, respelled for a file whose decimal mark is `mark`."""
    quantity = parse_quantity(text)
    differs = quantity is not None and _OTHER_MARK[mark] in (quantity.mark, quantity.doubtful)
    return text.translate(str.maketrans(_OTHER_MARK)) if differs else text


def number_text(value: float) -> str:
    """The shortest text that reads back as `value`."""
    return repr(float(value) + 0.0).removesuffix(".0")
