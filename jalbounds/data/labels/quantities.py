"""Labels that are quantities. Unlike a feature's cell, a label is never guessed at."""

import math
from collections.abc import Callable, Collection, Mapping

from jalbounds.data.numerals import CURRENCIES, OTHER_MARK, Numeral, parse_numeral

Locate = Callable[[str], str]
"""From a label's text to words that name its cell."""


def parse_quantity(text: str) -> Numeral | None:
    """The finite number that a label spells, if any."""
    numeral = parse_numeral(text, strict=True)
    return numeral if numeral and math.isfinite(numeral.value) else None


def settle_marks(
    quantities: Mapping[str, Numeral],
    marks: Collection[str | None],
    locate: Locate,
    *,
    thousands: bool,
    otherwise: str = ", or pass --task classification if it is a class",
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
            values[text] = round(quantity.as_thousands)
            if not (thousands and len(marks) == 1):
                decimal = f"{quantity.value:.4f}".replace(".", "," if marks == {","} else ".")
                raise ValueError(
                    f"{locate(text)} has {text!r}, which could be {values[text]} or {quantity.value:g}; "
                    f"write {values[text]} or {decimal}{otherwise}"
                )
    return values


def show_thousands(quantities: Mapping[str, Numeral]) -> bool:
    """Whether a column's style separates thousands: it has `1,234.5` or `1,234,567`, or is money."""
    return any((one.grouped and one.mark) or one.unit in CURRENCIES for one in quantities.values())


def one_unit(units: Collection[str]) -> bool:
    """Whether these different units mean one. Only a currency may be left off, as it scales nothing."""
    return len(units) == 1 or any(set(units) == {"", currency} for currency in CURRENCIES)


def check_units(quantities: Mapping[str, Numeral], locate: Locate) -> None:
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
    differs = quantity is not None and OTHER_MARK[mark] in (quantity.mark, quantity.doubtful)
    return text.translate(str.maketrans(OTHER_MARK)) if differs else text


def number_text(value: float) -> str:
    """The shortest text that reads back as `value`."""
    return repr(float(value) + 0.0).removesuffix(".0")
