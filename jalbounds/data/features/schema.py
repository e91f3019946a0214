"""How an `Encoding` is stored. With the values that a migration adds, an earlier model predicts as it did."""

from jalbounds.data.features.balance import Balance
from jalbounds.data.features.codes import Code
from jalbounds.data.features.encoding import Encoding
from jalbounds.data.features.sparse import Reduction
from jalbounds.data.features.text import TextCode
from jalbounds.data.features.usual import Usual
from jalbounds.data.files.archive import Schema

ENCODING = (
    Schema(
        Encoding,
        {
            "width": "width",
            "names": "names",
            "codes": "codes",
            "reduction": "reduction",
            "balance": "balance",
        },
        ((2, lambda fields: fields.update(balance=None)),),
    ),
    Schema(
        Code,
        {
            "name": "name",
            "fill": "fill",
            "indicated": "indicated",
            "mark": "mark",
            "text": "text",
            "numbered": "numbered",
            "usual": "usual",
        },
        (
            (2, lambda fields: fields.update(text=None)),
            (3, lambda fields: fields.update(numbered=[], usual=None)),
        ),
    ),
    Schema(
        TextCode,
        {
            "words": "words",
            "terms": "terms",
            "axes": "axes",
            "encoder": "encoder",
            "most_letters": "most_letters",
        },
        ((3, lambda fields: fields.update(most_letters=None if fields["encoder"] else 5_000)),),
    ),
    Schema(
        Usual,
        {
            "rows": "rows",
            "empty": "empty",
            "low": "low",
            "high": "high",
            "count": "count",
            "quantiles": "quantiles",
            "known": "known",
            "common": "common",
            "novel": "novel",
            "in_runs": "in_runs",
        },
    ),
    Schema(
        Reduction, {"used": "used", "units": "units", "places": "places", "signs": "signs", "axes": "axes"}
    ),
    Schema(Balance, {"centre": "centre", "unit": "unit"}),
)
