"""Count a text table's rows without parsing them, so that one past a limit is refused in seconds."""

import codecs
import collections
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jalbounds.data.files.formats import open_bytes
from jalbounds.data.files.table import check_row_length, check_size

_CHUNK_BYTES = 2**18
_QUOTE, _SPACE, _LF, _CR = b'" \n\r'
_CR_TO_LF = bytes.maketrans(b"\r", b"\n")


def count_data_rows(path: Path, separator: str, header: list[str], most: int) -> tuple[int, bytes]:
    """Count the rows that are neither blank nor `header`, and stop once there are more than `most`.

    A row in doubt is not counted. Also returns text that ends with the last three rows that were reached.
    """
    header_line = max(_bare_lines(separator.join(header).encode()), key=len)
    header_bytes = set(header_line)
    count = idle = 0
    last: collections.deque[bytes] = collections.deque(maxlen=3)
    for block, starts in _blocks(path, separator):
        starts = starts[np.logical_or.reduceat(_is_content(block, separator), starts)]
        found = len(starts)
        if found:
            last.append(block[starts[-3:][0] :])
            if header_line and all(byte in block for byte in header_bytes):
                found -= _bare_lines(block).count(header_line)
        count += found
        if count > most:
            break
        # Blank rows count against no other limit, and a small gzip file can hold billions.
        idle = 0 if found > 0 else idle + len(block)
        check_row_length(path, idle, "of rows that are blank or repeat the header", "remove them")
    return count, b"".join(last)


def _bare_lines(text: bytes) -> list[bytes]:
    return text.translate(_CR_TO_LF, b' "').split(b"\n")


def _is_content(block: bytes, separator: str) -> np.ndarray:
    """The bytes that show a row not to be blank."""
    data = np.frombuffer(block, np.uint8)
    content = (data.view(np.int8) > _QUOTE) & (data != ord(separator))
    if not block.isascii():
        # Unicode's other spaces begin with C2, E1, E2 or E3.
        content |= (data > 0xC2) & ((data < 0xE1) | (data > 0xE3))
    return content


def _blocks(path: Path, separator: str) -> Iterator[tuple[bytes, np.ndarray]]:
    """Blocks of whole rows, and where each row starts. A row too large to parse is refused."""
    pending, context, cells = bytearray(), b"", 0
    with open_bytes(path) as file:
        chunk = file.read(_CHUNK_BYTES + 3).removeprefix(codecs.BOM_UTF8)
        while chunk:
            text = context + chunk
            data = np.frombuffer(text, np.uint8)
            turns = _quote_turns(text, separator)
            ends = _unquoted(_run_starts((data == _LF) | (data == _CR)), turns) + 1 - len(context)
            if len(ends):
                yield b"".join([pending, chunk[: ends[-1]]]), np.append(0, ends[:-1] + len(pending))
                pending, cells = bytearray(chunk[ends[-1] :]), 0
            else:
                pending += chunk
                marks = data == ord(separator)
                cells += len(_unquoted(_run_starts(marks) if separator == " " else marks, turns))
                check_size(path, 0, cells - 1)
                start = pending[:30].decode(errors="replace").strip()
                check_row_length(
                    path, len(pending), f"in the row that begins {start!r}", "shorten it, or close its quote"
                )
            context = _context(text, separator, turns)
            chunk = file.read(_CHUNK_BYTES)
    if pending:
        yield bytes(pending), np.zeros(1, int)


def _run_starts(mask: np.ndarray) -> np.ndarray:
    return mask & ~np.append(False, mask[:-1])


def _unquoted(mask: np.ndarray, turns: np.ndarray) -> np.ndarray:
    positions = np.flatnonzero(mask)
    return positions[np.searchsorted(turns, positions) & 1 == 0] if len(turns) else positions


def _quote_turns(text: bytes, separator: str) -> np.ndarray:
    """Where quoted text opens and closes, in turn, as Python's reader sees it."""
    if _QUOTE not in text:
        return np.zeros(0, int)
    data = np.frombuffer(b"\n" + text, np.uint8)
    is_quote = data == _QUOTE
    quotes = np.flatnonzero(_run_starts(is_quote))
    if len(quotes) < np.count_nonzero(is_quote):
        # An even number of quotes in a row changes nothing.
        lasts = np.flatnonzero(is_quote & ~np.append(is_quote[1:], False))
        quotes = quotes[(lasts - quotes) & 1 == 0]
    before = data[quotes - 1]
    if separator != " " and (spaced := before == _SPACE).any():
        gaps = np.flatnonzero(_run_starts(data == _SPACE))
        before[spaced] = data[gaps[np.searchsorted(gaps, quotes[spaced]) - 1] - 1]
    may_open = (before == ord(separator)) | (before == _LF) | (before == _CR)
    if not may_open[::2].all():
        # A quote within a cell, as in 5" pipe, opens nothing: after it, the text is never quoted.
        order = np.arange(len(quotes))
        inside = (order - np.maximum.accumulate(np.where(may_open, -1, order))) & 1
        quotes = quotes[np.diff(inside, prepend=0) != 0]
    return quotes - 1


def _context(text: bytes, separator: str, turns: np.ndarray) -> bytes:
    """A few bytes after which the next chunk's quotes mean what they do after `text`."""
    settled = text.rstrip(b'"' if separator == " " else b'" ')
    odd_quote = b'"' * (text.count(b'"', len(settled)) % 2)
    if np.searchsorted(turns, len(settled)) % 2:
        return b'"x' + odd_quote
    return (b"" if settled[-1:] in separator.encode() + b"\r\n" else b"x") + odd_quote
