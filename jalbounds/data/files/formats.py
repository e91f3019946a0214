"""Name the format of a file that we do not read."""

import codecs
import gzip
import io
import re
from pathlib import Path

from jalbounds.data.files.layout import holds_name
from jalbounds.data.files.table import FORMATS_READ

PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES, LINES_SUFFIXES = (".xlsx", ".xlsm"), (".jsonl", ".ndjson")
OTHER_JSON = "JSON, but neither an array of objects nor one object in each line"

_JSON_ROWS = re.compile(rb'\s*(?![^\n]*[]}]\t)(?:(\[)\s*\{\s*["}]|\{[ \t]*"[^"]*"\s*:)')
_WORKBOOK_SUFFIXES = (*WORKBOOK_SUFFIXES, ".xlsb", ".xls", ".ods", ".numbers")
_WORKBOOK_START = rb"\xd0\xcf\x11\xe0|PK\x03\x04.*(\[Content_Types\]|xl/|opendocument\.spreadsheet)"
# Each format's suffixes, and a start that no text table has.
_OTHERS = {
    "an ARFF file": (".arff", rb"(?i)(\s|%[^\n]*\n)*+@relation\s"),
    OTHER_JSON: (
        ".json",
        rb'\s*(?![^\n]*[]}]\t)(\{\s*"[^"]*"\s*:|\[\s*[\[{"]|\[[-\d.,\s]+\]\s*(\n|\Z))',
    ),
    "an RIS export": (".ris", rb"([^\n]*\n){0,9}?TY {1,2}- +\w+\s*\n[A-Z][A-Z\d] {1,2}-"),
    "an EndNote export": (".enw .enl .enlx", rb"\s*%0 [^\n]*\n%\S "),
    "a PubMed export": (".nbib", rb"\s*PMID- +\d+\s*\n"),
    "a Web of Science export": (".ciw", rb"FN [^\n]*\nVR \d"),
    "a BibTeX file": (".bib", rb"(\s|%[^\n]*\n)*+@[A-Za-z]+\s*\{[^\n]*,\s*\w+\s*="),
    "a libsvm file": (".libsvm .svm .svmlight", rb"(#[^\n]*\n)*[-+\d.,e]+( qid:\d+)?( \d+:[-+\d.e]+){2,}\s"),
    "XML or HTML": (".xml .html .htm", rb"(?i)\s*<(\?xml|!doctype|html|table[ >])"),
    "YAML": (".yaml .yml", None),
    "an SQLite database": (".sqlite .sqlite3", rb"SQLite format 3\0"),
    "a Feather or Arrow file": (".feather .arrow", rb"ARROW1\0"),
    "an HDF5 file": (".h5 .hdf5 .hdf .h5ad", rb"\x89HDF"),
    "a pickle": (".pkl .pickle .joblib", rb"\x80[\x02-\x05]"),
    "a NumPy .npz archive": (".npz", rb"PK\x03\x04.{26}[^\0]*?\.npy"),
    "a zip archive": (".zip", rb"PK\x03\x04"),
    "a tar archive": (".tar .tgz", rb".{257}ustar[\0 ]"),
    "a bzip2 file": (".bz2", rb"BZh\d1AY&SY"),
    "an xz file": (".xz", rb"\xfd7zXZ"),
    "a Zstandard file": (".zst", rb"\x28\xb5\x2f\xfd"),
    "an SPSS file": (".sav .zsav", rb"\$FL[23]@"),
    "a Stata file": (".dta", rb"<stata_dta>"),
    "a SAS file": (".sas7bdat .xpt", None),
    "an RDS or RData file": (".rds .rda .rdata", rb"(RDX\d\n)?X\n\0\0\0"),
    "a MATLAB file": (".mat", rb"MATLAB \d\.\d MAT"),
}


def open_bytes(path: Path) -> io.BufferedReader | gzip.GzipFile:
    """Open a file, and unpack it if its name ends in `.gz`."""
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def inner_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def json_form(path: Path) -> str | None:
    """`"array"` or `"lines"` for a file with a JSON object for each row, by its start or else by its name."""
    if found := _JSON_ROWS.match(_start(path)):
        return "array" if found[1] else "lines"
    return "lines" if inner_suffix(path) in LINES_SUFFIXES else None


def _start(path: Path) -> bytes:
    with open_bytes(path) as file:
        return file.read(2**16).removeprefix(codecs.BOM_UTF8)


def check_format(path: Path, known_column: str | None) -> None:
    """Refuse a file whose name or first bytes show that it is in another format."""
    own_suffix, suffix = path.suffix.lower(), inner_suffix(path)
    start = _start(path)
    if not start.strip() and suffix == ".json":
        raise ValueError(f"{path} is empty")
    if suffix in _WORKBOOK_SUFFIXES or re.match(_WORKBOOK_START, start[:4096], re.DOTALL):
        raise ValueError(f'{path} is a workbook, but not an .xlsx; save it as that, or as "CSV UTF-8"')
    found = [name for name, (_, magic) in _OTHERS.items() if magic and re.match(magic, start, re.DOTALL)]
    # A text table under a misleading name is still read.
    if not holds_name(re.split(r"[,;\t|]", start.split(b"\n")[0].decode(errors="replace")), known_column):
        found += [name for name, (suffixes, _) in _OTHERS.items() if suffix in suffixes.split()]
    if found:
        raise ValueError(f"{path} is {found[0]}; save the table in another format. {FORMATS_READ}")
    for name, start_bytes, endings in (
        ("Parquet", b"PAR1\x15", PARQUET_SUFFIXES),
        ("a NumPy array", b"\x93NUMPY", (".npy",)),
        ("gzip", b"\x1f\x8b", (".gz",)),
    ):
        if start.startswith(start_bytes) and own_suffix == ".gz":
            raise ValueError(f"{path} holds {name}; unpack it, and end its name in {endings[0]}")
        if start.startswith(start_bytes) and own_suffix not in endings:
            raise ValueError(f"{path} is {name}, so its name must end in {endings[0]}")
