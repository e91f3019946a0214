"""Turn free text into vectors of length 1: by reduced TF-IDF, or by a sentence encoder."""

import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jalbounds.checks import require
from jalbounds.progress import progress
from jalbounds.tables.columns import Column, count_words

_MOST_TERMS, _MOST_DIRECTIONS, _DIRECTIONS_A_WORD = 12_000, 256, 32
_MOST_FITTED, _MOST_CHARACTERS, _BLOCK = 10_000, 5_000, 256
_PROBE = "this sentence shows whether an encoder is the one that a model was trained with."


@dataclasses.dataclass(frozen=True)
class TextCode:
    """How one column's texts become vectors, here and in later tables."""

    words: float
    """In a usual text."""
    terms: tuple[str, ...]
    axes: np.ndarray
    """`(terms, directions)`, with the terms' rarity in them. For an encoder, its vector of one sentence."""
    encoder: str | None = None

    @classmethod
    def of(cls, texts: Sequence[str], encoder: str | None) -> "TextCode":
        texts = texts[:: len(texts) // _MOST_FITTED + 1]
        words = float(np.median([count_words(text) for text in texts]))
        if encoder is not None:
            name = os.path.abspath(encoder) if os.path.isdir(encoder) else encoder
            return cls(words, (), _encoded(name, [_PROBE]), name)
        from sklearn.feature_extraction.text import TfidfTransformer
        from sklearn.utils.extmath import randomized_svd

        with progress("Learning the text's vocabulary"):
            counter = _counter(max_features=_MOST_TERMS)
            counts = counter.fit_transform(texts)
            rarity = TfidfTransformer(sublinear_tf=True).fit(counts)
            # A name or a short code must not add hundreds of columns of noise.
            most = min(_MOST_DIRECTIONS, int(_DIRECTIONS_A_WORD * words), *counts.shape)
            axes = randomized_svd(rarity.transform(counts), max(most, 1), n_iter=2, random_state=0)[2]
        return cls(words, tuple(counter.get_feature_names_out()), (axes * rarity.idf_).T.astype(np.float16))

    def __call__(self, column: Column) -> np.ndarray:
        """`(rows, directions)`. An empty cell is the vector 0."""
        texts, parts = column.categories or [], []
        vectors = self._by_encoder() if self.encoder else self._by_terms()
        with progress(f"Encoding the text in {column.name}", -(-len(texts) // _BLOCK)) as advance:
            for start in range(0, len(texts), _BLOCK):
                parts.append(vectors(texts[start : start + _BLOCK]))
                advance()
        found = np.concatenate([*parts, np.zeros((1, self.axes.shape[1]), np.float32)])
        return (found / np.maximum(np.linalg.norm(found, axis=1, keepdims=True), 1e-12))[column.values]

    def _by_terms(self) -> Callable[[list[str]], np.ndarray]:
        counter, axes = _counter(vocabulary=self.terms), self.axes.astype(np.float32)

        def vectors(texts: list[str]) -> np.ndarray:
            counts = counter.transform(texts)
            counts.data = 1 + np.log(counts.data)
            return counts @ axes

        return vectors

    def _by_encoder(self) -> Callable[[list[str]], np.ndarray]:
        probe = _encoded(str(self.encoder), [_PROBE])
        same = probe.shape == self.axes.shape and np.vdot(probe, self.axes) > 0.999
        require(same, f"the encoder {self.encoder} is not the one that this model was trained with")
        return functools.partial(_encoded, str(self.encoder))


TextReader = Callable[[Column, np.ndarray], tuple[TextCode, np.ndarray]]
"""From a column and a mask of the rows that may shape its code, to that code and every row's vector."""


def read_text(column: Column, rows: np.ndarray, encoder: str | None = None) -> tuple[TextCode, np.ndarray]:
    kinds = np.unique(column.values[rows])
    code = TextCode.of([(column.categories or [])[kind] for kind in kinds[kinds >= 0]], encoder)
    return code, code(column)


def _counter(**options: Any) -> Any:
    """Runs of letters within words, which survive slips, endings and scripts without spaces."""
    from sklearn.feature_extraction.text import CountVectorizer

    options |= {"analyzer": "char_wb", "ngram_range": (2, 5), "dtype": np.float32}
    return CountVectorizer(preprocessor=lambda text: text[:_MOST_CHARACTERS], **options)


def _encoded(name: str, texts: list[str]) -> np.ndarray:
    return _encoder(name).encode(texts, normalize_embeddings=True, show_progress_bar=False).astype(np.float32)


@functools.lru_cache(maxsize=1)
def _encoder(name: str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise ValueError("a sentence encoder needs an extra: pip install 'jalbounds[encoder]'") from None
    try:
        return SentenceTransformer(name)
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise ValueError(
            f"cannot load the encoder {name!r}, as a folder or from the model hub: {cause}"
        ) from None
