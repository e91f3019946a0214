"""Numbers for people, rounded so that a printed guarantee stays true."""

import decimal


def at_most(value: float) -> str:
    """Four significant digits, never below `value`.

    >>> at_most(0.123401), at_most(0.25)
    ('0.1235', '0.25')
    """
    return _rounded_up(value, 4)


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
