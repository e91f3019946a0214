"""Short names for contents."""

import hashlib

import numpy as np


def digest(*parts: object) -> str:
    """A short hash of arrays' contents and other values' text."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part.tobytes() if isinstance(part, np.ndarray) else str(part).encode())
        hashed.update(b"\0")
    return hashed.hexdigest()[:16]
