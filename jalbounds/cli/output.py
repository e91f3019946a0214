"""Results go to standard output and all else to standard error. Users' text is never read as markup."""

import json
import math
import re
import sys
import warnings
from typing import Any

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _printable(text: str) -> str:
    return _CONTROL_CHARACTERS.sub(lambda found: repr(found[0])[1:-1], text)


def note(text: str) -> None:
    """Tell the person, without disturbing a program that reads the result."""
    print(_printable(text), file=sys.stderr)


def plain_warnings() -> None:
    """Show each warning once, as one line. Call it inside `warnings.catch_warnings`."""
    seen = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            note(f"warning: {message}")

    warnings.simplefilter("always", UserWarning)
    warnings.showwarning = show


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def emit(as_json: bool, fields: dict[str, Any], *paragraphs: object) -> None:
    """Print `fields` as one JSON object, with null for what is not finite, or else the paragraphs."""
    if as_json:
        print(json.dumps(_finite(fields)))
    else:
        print(_printable("\n\n".join(str(paragraph) for paragraph in paragraphs if paragraph)))
