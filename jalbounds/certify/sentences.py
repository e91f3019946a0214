"""Sentences that state a certificate. Their numbers are rounded in the direction that keeps them true."""

import dataclasses
import decimal
from collections.abc import Sequence
from typing import Any


def claim(view: Any, chance: str) -> str:
    """What a `Report` or an `Audit` claims with `chance`, with no full stop."""
    opening = "The formula suggests that" if view.guarantee == "indicative" else f"With {chance},"
    return f"{opening} {view.subject} is at most {at_most(view.bound)}"


def listed(title: str, entries: Sequence[str]) -> list[str]:
    return [title, *(f"  - {entry}" for entry in entries)] if entries else []


def plain_fields(view: Any) -> dict[str, Any]:
    """The fields that a result prints, with lists for tuples."""
    shown = {field.name: getattr(view, field.name) for field in dataclasses.fields(view) if field.repr}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in shown.items()}


def at_most(value: float, digits: int = 4) -> str:
    """So many significant digits, never below `value`.

    >>> at_most(0.123401), at_most(0.25)
    ('0.1235', '0.25')
    """
    return _rounded_up(value, digits)


def at_least(value: float, digits: int = 4) -> str:
    """Never above `value`.

    >>> at_least(0.89999)
    '0.8999'
    """
    return f"{-float(_rounded_up(-value, digits)) + 0.0:.{digits}g}"


def confidence_level(delta: float) -> str:
    """`1 − delta`, never above it.

    >>> confidence_level(0.05), confidence_level(0.05 / 6), confidence_level(1e-9)
    ('0.95', '0.9916', '0.999999999')
    """
    return str(1 - decimal.Decimal(_rounded_up(delta, 2 if delta < 0.01 else 3)))


def _rounded_up(value: float, digits: int) -> str:
    # From the shortest text of the float, so that 0.05 is not read as a little more.
    exact = decimal.Context(digits, decimal.ROUND_CEILING).create_decimal(repr(float(value)))
    return f"{float(exact):.{digits}g}"
