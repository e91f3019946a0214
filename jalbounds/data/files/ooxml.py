"""What openpyxl leaves undone of the .xlsx standard: escapes in text, and the Strict form."""

import io
import re
import shutil
import zipfile
from pathlib import Path
from typing import Any

_ESCAPE = re.compile(r"_x([0-9A-Fa-f]{4})_")
_STRICT = re.compile(rb"""(=["'])http://purl\.oclc\.org/ooxml/(\w+)/""")
_USUAL = rb"\1http://schemas.openxmlformats.org/\2/2006/"


def unescape(text: str) -> str:
    """A cell's text as it is shown. `_x000D_` is a carriage return, and `_x005F_` an underscore."""
    shown = _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text)
    # A letter beyond 16 bits takes two escapes.
    return shown.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def escape(text: str) -> str:
    """Keep text that looks like an escape from being shown as one."""
    return re.sub(r"_(?=x[0-9A-Fa-f]{4}_)", "_x005F_", text)


def load_workbook(path: Path, *, results: bool) -> tuple[Any, bool]:
    """A read-only workbook with every escape still in its texts, and whether its cells share their texts."""
    from openpyxl.cell.text import Text
    from openpyxl.reader.excel import ExcelReader
    from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
    from openpyxl.xml.functions import iterparse

    class Reader(ExcelReader):
        def read_strings(self) -> None:
            # openpyxl's own drops each `x005F_`, after which a typed `_x000D_` looks like an escape.
            if (part := self.package.find(SHARED_STRINGS)) is not None:
                with self.archive.open(part.PartName[1:]) as file:
                    for _, node in iterparse(file):
                        if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                            self.shared_strings.append(Text.from_tree(node).content)
                            node.clear()

    reader = Reader(_in_usual_form(path), read_only=True, data_only=results, keep_links=False)
    reader.read()
    return reader.wb, bool(reader.shared_strings)


def _in_usual_form(path: Path) -> Path | io.BytesIO:
    """A Strict workbook has the same cells under other namespaces, which stand at the start of each part."""
    with zipfile.ZipFile(path) as source:
        if "_rels/.rels" not in source.namelist() or not _STRICT.search(source.read("_rels/.rels")):
            return path
        with zipfile.ZipFile(copy := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as target:
            for name in source.namelist():
                with source.open(name) as old, target.open(name, "w", force_zip64=True) as new:
                    new.write(_STRICT.sub(_USUAL, old.read(2**20)))
                    shutil.copyfileobj(old, new)
    return copy
