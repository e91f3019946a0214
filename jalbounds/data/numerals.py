"""The one grammar of typed numbers: decimal commas, thousands, signs, currencies and units."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from jalbounds.data.cells import unprotect

CURRENCIES = frozenset("$€£¥₹")
OTHER_MARK = {".": ",", ",": "."}

_NUMERAL = re.compile(
    r"(?P<bracket>\()?(?P<sign>[-+]?)(?P<currency>[$€£¥₹]?) ?(?P<inner_sign>-?)"
    r"(?P<digits>[\d.,' ]*\d[.,]?)(?P<exponent>(?:[eE][-+]?\d+)?)(?P<last_sign>-?)"
    r" ?(?P<unit>[^\d\s().,+-]{0,8})(?(bracket)\))"
)
# The digits that go with each decimal mark. The strict form keeps to one separator of thousands.
_LENIENT = {
    ".": re.compile(r"([1-9]\d{0,2}([,' ]\d{3})+|\d*)(\.\d*)?"),
    ",": re.compile(r"([1-9]\d{0,2}([.' ]\d{3})+|\d*)(,\d+)?"),
}
_STRICT = {
    ".": re.compile(r"([1-9]\d{0,2}([,' ])\d{3}(\2\d{3})*|\d*)(\.\d*)?", re.ASCII),
    ",": re.compile(r"([1-9]\d{0,2}([.' ])\d{3}(\2\d{3})*|\d*)(,\d*)?", re.ASCII),
}
_TYPOGRAPHY = str.maketrans("\u00a0\u202f\u2009\u2212\u2019", "   -'")


class Numeral(NamedTuple):
    """A number as it was typed."""

    value: float
    """With a doubtful mark read as the decimal mark. NaN if the digits go with neither mark, as `1.2.3`."""
    mark: str
    """The decimal mark that the text shows or implies; empty if it shows none, or a doubtful one."""
    doubtful: str
    """The point or comma of `2.125` or `2,125`, which could also separate thousands."""
    as_thousands: float
    """The value if a doubtful mark does that."""
    grouped: bool
    """Whether it certainly has thousands separators."""
    currency: str
    suffix: str

    @property
    def unit(self) -> str:
        return self.currency + self.suffix

    @property
    def is_plain(self) -> bool:
        """Whether it is a number even where nobody said that the cells are, unlike `5a`."""
        return self.unit in ("", "%") or self.unit in CURRENCIES


def parse_numeral(text: str, *, strict: bool = False) -> Numeral | None:
    """What `text` spells, if it has the form of a number.

    A label is read `strict`ly, and so never guessed at. A feature's cell may also have a sign at its end or
    several signs, mixed separators of thousands, and the digits of any script.

    >>> parse_numeral("(1.234,5 €)").value, parse_numeral("12-").value, parse_numeral("12-", strict=True)
    (-1234.5, -12.0, None)
    """
    if strict:
        text = text.translate(_TYPOGRAPHY)
    else:
        text = unicodedata.normalize("NFKC", unprotect(text)).strip().replace("−", "-")
    if (parts := _NUMERAL.fullmatch(text)) is None:
        return None
    digits, exponent = parts["digits"], parts["exponent"]
    signs = (parts["bracket"] or "") + parts["sign"] + parts["inner_sign"] + parts["last_sign"]
    if (len(signs) > 1 or parts["last_sign"] or not exponent.isascii()) if strict else digits.endswith(","):
        return None
    values = {
        mark: float(re.sub(rf"[^\d{mark}]", "", digits).replace(",", ".") + exponent)
        * (-1 if signs.strip("+") else 1)
        for mark, pattern in (_STRICT if strict else _LENIENT).items()
        if pattern.fullmatch(digits)
    }
    mark = next(iter(values)) if len(values) == 1 else ""
    doubtful = "".join(one for one in values if one in digits) if len(values) == 2 else ""
    if strict and doubtful and exponent:
        mark, doubtful = doubtful, ""
    value = values.get(mark or doubtful or ".", float("nan"))
    grouped = bool(set(digits) & set(".,' ") - {mark, doubtful})
    as_thousands = values[OTHER_MARK[doubtful]] if doubtful else value
    return Numeral(value, mark, doubtful, as_thousands, grouped, parts["currency"], parts["unit"])


def looks_like_number(text: str) -> bool:
    """Whether the text is a number in some spelling, with no unit other than a currency or `%`."""
    numeral = parse_numeral(text)
    return numeral is not None and numeral.suffix in ("", "%", *CURRENCIES)


def decimal_mark(numerals: Iterable[Numeral | None]) -> str | None:
    """The one mark that these show to be decimal. `1,234` and `1.234` show nothing."""
    marks = {numeral.mark for numeral in numerals if numeral} - {""}
    return marks.pop() if len(marks) == 1 else None
