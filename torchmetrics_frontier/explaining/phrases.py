"""Texts as words and signs, and the phrases that many of them hold."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from torchmetrics_frontier.data.hashing import Keys, scramble
from torchmetrics_frontier.data.rows import Floats, Integers

#: A word with its vowel signs, or a run of other signs. In Chinese and Japanese each character is a word.
_TOKEN = re.compile(r"(?:[^\W\u3040-\u30ff\u3400-\u9fff]|[\u0300-\u036f\u0900-\u0963\u0966-\u0eff])+|[^\w\s]+|\S")
#: Phrases of up to so many tokens are counted, if they are in so many texts. Fewer could prove nothing.
_LONGEST_COUNTED, _FEWEST_TEXTS = 3, 12
#: A phrase grows, to at most so many tokens, while this share of its occurrences go on alike.
_LONGEST, _NEARLY_ALWAYS = 24, 0.8
#: A text repeats itself where a run of so many tokens recurs.
_RUN = 4
Place = Literal["anywhere", "opening", "ending"]


class Phrases(NamedTuple):
    """Those of one length and place: where each occurrence starts and which phrase it is, sorted by that."""

    length: int
    place: Place
    starts: Integers
    codes: Integers

    def starts_of(self, code: int) -> Integers:
        return self.starts[slice(*np.searchsorted(self.codes, [code, code + 1]))]


class Corpus:
    """The tokens of all texts in a row, in lower case, with the text that owns each."""

    def __init__(self, texts: Sequence[str]) -> None:
        by_text, vocabulary = [_TOKEN.findall(text) for text in texts], dict[str, int]()
        self.texts, self.lengths = texts, np.array([len(tokens) for tokens in by_text])
        self.ids = np.array([vocabulary.setdefault(t.lower(), len(vocabulary)) for ts in by_text for t in ts], np.int64)
        self.owners = np.repeat(np.arange(len(texts)), self.lengths)
        self.offsets = np.arange(len(self.ids)) - (np.cumsum(self.lengths) - self.lengths)[self.owners]
        self.rests = self.lengths[self.owners] - self.offsets

    def phrases(self) -> Iterator[Phrases]:
        for length in range(1, _LONGEST_COUNTED + 1):
            starts, keys = self._runs(length)
            places: dict[Place, Any] = {
                "anywhere": slice(None),
                "opening": self.offsets[starts] == 0,
                "ending": self.rests[starts] == length,
            }
            for place, chosen in places.items():
                _, codes, counts = np.unique(keys[chosen], return_inverse=True, return_counts=True)
                kept = np.flatnonzero(counts[codes] >= _FEWEST_TEXTS)
                order = kept[np.argsort(codes[kept], kind="stable")]
                yield Phrases(length, place, starts[chosen][order], np.unique(codes[order], return_inverse=True)[1])

    def repetition(self) -> Floats:
        """For each text, the share of its runs that it has had before."""
        starts, keys = self._runs(_RUN)
        owners = self.owners[starts]
        firsts = np.unique(scramble(keys + owners.astype(np.uint64)), return_index=True)[1]
        totals, distinct = (np.bincount(some, minlength=len(self.texts)) for some in (owners, owners[firsts]))
        return np.asarray((totals - distinct) / totals.clip(min=1))

    def grown(self, starts: Integers, length: int) -> tuple[Integers, int]:
        """The occurrences of the longest phrase that nearly all of these are part of, and its length."""
        enough = _NEARLY_ALWAYS * len(starts)
        for step in (1, -1):
            while length < _LONGEST:
                inside = starts[self.rests[starts] > length if step > 0 else self.offsets[starts] > 0]
                following = self.ids[inside + (length if step > 0 else -1)]
                if not len(inside) or len(alike := inside[following == np.bincount(following).argmax()]) < enough:
                    break
                starts, length = alike - (step < 0), length + 1
        return starts, length

    def occurrences(self, start: int, length: int) -> Integers:
        """Where the phrase that begins at `start` begins, in all texts."""
        starts = np.flatnonzero((self.ids == self.ids[start]) & (self.rests >= length))
        for step in range(1, length):
            starts = starts[self.ids[starts + step] == self.ids[start + step]]
        return starts

    def spelled(self, starts: Integers, length: int) -> str:
        """As it is most often written, on one line."""

        def at(start: int) -> str:
            text = self.texts[int(self.owners[start])]
            tokens = list(_TOKEN.finditer(text))[self.offsets[start] :][:length]
            return " ".join(text[tokens[0].start() : tokens[-1].end()].split())

        return Counter(map(at, starts[:: 1 + len(starts) // 25])).most_common(1)[0][0]

    def _runs(self, length: int) -> tuple[Integers, Keys]:
        starts = np.flatnonzero(self.rests >= length)
        keys = np.zeros(len(starts), np.uint64)
        for step in range(length):
            keys = scramble(keys + self.ids[starts + step].astype(np.uint64) + np.uint64(1))
        return starts, keys
