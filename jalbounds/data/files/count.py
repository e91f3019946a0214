"""Count a text table's rows without splitting their cells, so that one past a limit is refused in seconds."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

from jalbounds.data.files import table
from jalbounds.data.files.formats import open_bytes
from jalbounds.data.files.table import check_row_length, check_size

_CHUNK_BYTES = 2**18
_UNSEEN = b' "\r\n'


def count_data_rows(path: Path, separator: str, header: list[str], most: int) -> tuple[int, bytes]:
    """Count the rows that are neither blank nor `header`, and stop once there are more than `most`.

    A row in doubt is not counted. Also returns the text of the last three rows that were reached.
    """
    bare_header = separator.join(header).encode().translate(None, _UNSEEN)
    # Unicode's other spaces begin with C2, E1, E2 or E3.
    has_content = re.compile(rb'[^\0-"\x80-\xc2\xe1-\xe3%s]' % re.escape(separator.encode())).search
    count, idle, last = 0, 0, list[bytes]()
    for rows, size in _blocks(path, re.escape(separator.encode())):
        rows = [row for row in filter(has_content, rows) if row.translate(None, _UNSEEN) != bare_header]
        count, last = count + len(rows), [*last, *rows[-3:]][-3:]
        if count > most:
            break
        # Blank rows count against no other limit, and a small gzip file can hold billions.
        idle = 0 if rows else idle + size
        check_row_length(path, idle, "of rows that are blank or repeat the header", "remove them")
    return count, b"".join(last)


def _blocks(path: Path, separator: bytes) -> Iterator[tuple[list[bytes], int]]:
    """Whole rows as Python's reader sees them, and the bytes read for them. One too large is refused."""
    # A quote within a cell, as in 5" pipe, opens nothing.
    cell = rb' *+(?:"(?:[^"]++|"")*+"|(?!"))[^%s\r\n]*+' % separator
    # Blank lines, and cells without quotes, are passed many at a time.
    blank, cells = rb"[ \r\n%s]*[\r\n]" % separator, rb'(?:[^"\r\n]*%s|%s%s)*+' % (separator, cell, separator)
    row_or_rest = re.compile(rb"(%s|%s%s[\r\n]++)|(?s:.+)" % (blank, cells, cell))
    too_wide = re.compile(rb"(?:%s%s){%d}+" % (cell, separator, table.MAX_COLUMNS + 1))
    with open_bytes(path) as file:
        text, more = file.read(3).removeprefix(codecs.BOM_UTF8), True
        while more:
            more = bool(chunk := file.read(max(_CHUNK_BYTES, min(len(text), table.MAX_ROW_BYTES // 8))))
            text += chunk or b"\n"
            rows = list(filter(None, row_or_rest.findall(text)))
            text = text[(size := sum(map(len, rows))) :]
            if not rows and too_wide.match(text):
                check_size(path, 0, table.MAX_COLUMNS + 1)
            where = f"in the row that begins {text[:30].decode(errors='replace').strip()!r}"
            check_row_length(path, len(text), where, "shorten it, or close its quote")
            yield rows, size
