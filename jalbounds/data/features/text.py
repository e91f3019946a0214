"""Turn free text into vectors of length 1: by reduced TF-IDF, or by a sentence encoder."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jalbounds.core.checks import require, warn
from jalbounds.data.features.columns import Column, count_words
from jalbounds.data.features.encoders import (
    choose_encoder,
    gives_probe,
    probe_of,
    sentence_vectors,
    whole_text_vectors,
    windows_in,
)
from jalbounds.progress import progress

MOST_LETTERS = 100_000

_MOST_TERMS, _MOST_DIRECTIONS, _DIRECTIONS_A_WORD = 12_000, 256, 32
_MOST_FITTED, _MOST_FITTED_LETTERS, _BLOCK = 10_000, 50_000_000, 256


@dataclasses.dataclass(frozen=True)
class TextCode:
    """How one column's texts become vectors, here and in later tables."""

    words: float
    """In a usual text."""
    terms: tuple[str, ...]
    axes: np.ndarray
    """`(terms, directions)`, with the terms' rarity in them. For an encoder, its vector of one sentence."""
    encoder: str | None = None
    most_letters: int | None = MOST_LETTERS
    """Where a text is cut. None cuts it at what the encoder reads at once."""

    @classmethod
    def of(cls, texts: Sequence[str], encoder: str | None) -> "TextCode":
        texts = texts[:: len(texts) // _MOST_FITTED + 1]
        texts = texts[:: sum(min(len(text), MOST_LETTERS) for text in texts) // _MOST_FITTED_LETTERS + 1]
        words = float(np.median([count_words(text) for text in texts]))
        if encoder is not None:
            name = choose_encoder(encoder)
            return cls(words, (), probe_of(name), name)
        from sklearn.feature_extraction.text import TfidfTransformer
        from sklearn.utils.extmath import randomized_svd

        with progress("Learning the text's vocabulary"):
            counter = _counter(max_features=_MOST_TERMS)
            counts = counter.fit_transform([text[:MOST_LETTERS] for text in texts])
            rarity = TfidfTransformer(sublinear_tf=True).fit(counts)
            # A name or a short code must not add hundreds of columns of noise.
            most = min(_MOST_DIRECTIONS, int(_DIRECTIONS_A_WORD * words), *counts.shape)
            axes = randomized_svd(rarity.transform(counts), max(most, 1), n_iter=2, random_state=0)[2]
        return cls(words, tuple(counter.get_feature_names_out()), (axes * rarity.idf_).T.astype(np.float16))

    def is_by(self, encoder: str | None) -> bool:
        """Whether `encoder` is this code's, though it may lie elsewhere. None is TF-IDF."""
        if encoder is None or self.encoder is None:
            return encoder is self.encoder
        name = choose_encoder(encoder)
        return name == self.encoder or gives_probe(name, self.axes)

    def report_cuts(self, column: Column) -> None:
        """Say so if a text is longer than what is read."""
        most, texts = self.most_letters, column.categories or []
        if most is not None:
            _report_cuts(column, [len(text) > most for text in texts], f"{most:,} letters")

    def __call__(self, column: Column) -> np.ndarray:
        """`(rows, directions)`. An empty cell is the vector 0."""
        texts, parts = column.categories or [], []
        vectors = self._by_encoder() if self.encoder else self._by_terms()
        if self.most_letters is None:
            cut = [windows_in(str(self.encoder), text) > 1 for text in texts]
            _report_cuts(column, cut, "what the encoder reads at once")
        with progress(f"Encoding the text in {column.name}", -(-len(texts) // _BLOCK)) as advance:
            for start in range(0, len(texts), _BLOCK):
                parts.append(vectors([text[: self.most_letters] for text in texts[start : start + _BLOCK]]))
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
        name = str(self.encoder)
        self.check_encoder()
        return functools.partial(whole_text_vectors if self.most_letters else sentence_vectors, name)

    def check_encoder(self) -> None:
        same = gives_probe(str(self.encoder), self.axes)
        require(same, f"the encoder {self.encoder} is not the one that this model was trained with")


TextReader = Callable[[Column, np.ndarray, TextCode | None], tuple[TextCode, np.ndarray]]
"""From a column, a mask of the rows that may shape its code, and any code to keep, to the code and every
row's vector."""


def read_text(
    column: Column, rows: np.ndarray, kept: TextCode | None = None, encoder: str | None = None
) -> tuple[TextCode, np.ndarray]:
    """A `kept` code is used unless it is of another encoder."""
    if kept and kept.is_by(encoder):
        code = dataclasses.replace(kept, encoder=encoder and choose_encoder(encoder))
    else:
        kinds = np.unique(column.values[rows])
        code = TextCode.of([(column.categories or [])[kind] for kind in kinds[kinds >= 0]], encoder)
    return code, code(column)


def _report_cuts(column: Column, cut: list[bool], limit: str) -> None:
    if len(rows := np.flatnonzero(np.array([*cut, False])[column.values])):
        warn(
            f"column {column.name!r} has {len(rows):,} text(s) longer than {limit}, such as in row "
            f"{rows[0]}; the model does not read what comes after that"
        )


def _counter(**options: Any) -> Any:
    """Runs of letters within words, which survive typos, endings and scripts without spaces."""
    from sklearn.feature_extraction.text import CountVectorizer

    options |= {"analyzer": "char_wb", "ngram_range": (2, 5), "dtype": np.float32}
    return CountVectorizer(lowercase=False, **options)
