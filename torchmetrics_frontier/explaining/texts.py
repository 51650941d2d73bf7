"""Findings for texts: phrases, openings and endings, length, repetition and formatting. One cause gives one finding."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from torchmetrics_frontier.data.rows import Integers
from torchmetrics_frontier.explaining.findings import (
    LEVEL,
    Finding,
    Sides,
    chi_square_tail,
    is_explained,
    repeats,
    weight_of,
)
from torchmetrics_frontier.explaining.phrases import Corpus, Phrases

#: By the subject of a finding: what a text has, and its pattern. Those that a longer text is likelier to have.
_MARKS = {
    "bold": ("Markdown's bold type", r"(?<!\w)\*\*\w[^*\n]*\*\*"),
    "headings": ("a line that begins with #", r"(?m)^#{1,6} "),
    "lists": ("a list", r"(?m)^\s*(?:[-*•]|\d+[.)]) "),
    "code": ("a block of code", r"```"),
    "tags": ("a tag in angle brackets", r"</?[A-Za-z|][^<>\n]{0,40}>"),
    "links": ("a web address", r"https?://|www\."),
    "line breaks": ("a line break", r"\S\s*\n\s*\S"),
    "double spaces": ("a double space", r"\S  +\S"),
    "tabs": ("a tab", "\t"),
    "spacing": ("a space before a comma or full stop", r"\w [,.](?:\s|$)"),
    "emoji": ("an emoji", "[\U0001f300-\U0001faff\u2600-\u27bf]"),
    "curly quotes": ("a curly quotation mark", "[“”‘’]"),
    "broken characters": ("a broken character", "\ufffd|â€|Ã[\u0080-\u00bf]"),
    "digits": ("a digit", r"\d"),
}
#: Likewise for those of a whole text.
_FORMS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "empty": ("nothing is written", lambda text: not text.strip()),
    "lower case": ("all is in lower case", str.islower),
    "upper case": ("all is in capitals", str.isupper),
    "unfinished": (
        "the last sentence is unfinished",
        lambda text: unicodedata.category(text.rstrip()[-1:] or " ")[0] in "LMN",
    ),
    "title case": ("every word begins with a capital", lambda text: text.istitle() and " " in text.strip()),
    "leading space": ("white space comes first", lambda text: text.strip() and text[0].isspace()),
    "trailing space": ("white space comes last", lambda text: text.strip() and text[-1].isspace()),
}
_REPETITIONS = (0.05, 0.1, 0.2, 0.35, 0.5)
_NUM_LENGTHS = 20
#: Texts whose words are longer than this on average are in a script without spaces.
_LONGEST_WORD = 12
#: Of traits that show the same, copies say most, and a phrase alone least. The others' evidence counts so many times.
_COPIES, _NAMED, _PLACED = 2.0, 1.5, 1.2
#: Likewise, a phrase that the model adds says more than the one that it displaces.
_ADDED = 1.1
#: A trait has another cause than a finding unless, within a side, the two correlate by so many standard errors.
_RELATED = 2.5
_MOST_WEIGHED, _MOST_FINDINGS = 300, 20


@dataclass(frozen=True)
class _Trait:
    """Which texts have it, and for a phrase which tokens it covers. The sentence is made from its shares."""

    subject: str
    sentence: Callable[[str], str]
    holds: Any
    covers: Any = None
    #: For one that a longer text is likelier to have, its evidence per token.
    most_evidence: float = math.inf
    is_ending: bool = False

    def evidence(self, sides: Sides) -> float:
        return min(self.most_evidence, float(sides.evidence(_counts(self.holds, sides))))


#: A trait's evidence, how much that counts, the number of like things tried, and the way to make it.
_Candidate = tuple[float, float, int, Callable[[], _Trait]]


def explain_texts(real: Sequence[str], fake: Sequence[str]) -> list[Finding]:
    corpus, codes = Corpus([*real, *fake]), dict[str, int]()
    keys = np.split(np.array([codes.setdefault(text.strip(), len(codes)) for text in corpus.texts]), [len(real)])
    # Texts that both sides have, as short answers are, recur by chance.
    shared = np.prod([np.bincount(side, minlength=len(codes)) / len(side) for side in keys], 0).sum()
    sides = Sides(len(real), len(fake), min(weight_of(side, shared) for side in keys))
    copies = _duplicates(keys, corpus)
    named = [copies, *_of_marks(corpus, sides), *_of_forms(corpus), *_of_amounts(corpus, sides)]
    # Half of the level goes to these, and half to the phrases.
    candidates: list[_Candidate] = [
        (
            trait.evidence(sides),
            _COPIES if trait is copies else _NAMED if _is_added(trait.holds, sides) else 1.0,
            2 * len(named),
            partial(lambda t: t, trait),
        )
        for trait in named
    ]
    candidates += _of_phrases(corpus, sides)

    accepted: list[_Trait] = []
    findings: list[Finding] = []
    for evidence, _, tried, make in sorted(candidates, key=lambda c: -c[0] * c[1])[:_MOST_WEIGHED]:
        if len(findings) == _MOST_FINDINGS or tried * np.exp(-evidence / 2) > 100:
            continue
        trait = make()
        counts = _counts(trait.holds, sides)
        p_value = tried * max(sides.p_value(counts), chi_square_tail(trait.most_evidence, 1))
        if p_value <= LEVEL and not any(_is_echo(trait, p_value, cause, sides) for cause in accepted):
            accepted.append(trait)
            gravity = trait.evidence(sides) / sides.weight / (2 * len(corpus.texts))
            findings.append(Finding((trait.subject,), trait.sentence(sides.shares(counts, "text")), gravity, p_value))
    return findings


def _counts(holds: Any, sides: Sides) -> tuple[int, int]:
    return int(holds[: sides.real].sum()), int(holds[sides.real :].sum())


def _is_added(holds: Any, sides: Sides) -> bool:
    return bool(holds[sides.real :].mean() > holds[: sides.real].mean())


def _stated(subject: str, what: str, holds: Any) -> _Trait:
    return _Trait(subject, lambda shares: f"{subject}: {what} in {shares}", np.array(holds, bool))


def _evidence_per_token(in_texts: Any, times: Any, corpus: Corpus, sides: Sides) -> Any:
    """A longer text holds more of everything. It is 0 if the rates differ the other way than the texts' shares."""
    tokens = Sides(*_counts(corpus.lengths, sides), sides.weight)
    is_more = in_texts[1] * sides.real > in_texts[0] * sides.fake
    return tokens.evidence(times) * (is_more == (times[1] * tokens.real > times[0] * tokens.fake))


def _of_marks(corpus: Corpus, sides: Sides) -> Iterator[_Trait]:
    for subject, (what, pattern) in _MARKS.items():
        times = np.array([len(found) for found in map(re.compile(pattern).findall, corpus.texts)]).clip(
            max=corpus.lengths
        )
        per_token = _evidence_per_token(_counts(times > 0, sides), _counts(times, sides), corpus, sides)
        yield replace(_stated(subject, f"there is {what}", times > 0), most_evidence=float(per_token))


def _of_forms(corpus: Corpus) -> Iterator[_Trait]:
    return (_stated(subject, what, [*map(has, corpus.texts)]) for subject, (what, has) in _FORMS.items())


def _of_amounts(corpus: Corpus, sides: Sides) -> Iterator[_Trait]:
    repetition = corpus.repetition()
    for share in _REPETITIONS:
        yield _stated("repetition", f"over {share:.0%} of the text repeats its own words", repetition > share)
    words, characters = (np.array([len(cut(text)) for text in corpus.texts]) for cut in (str.split, str.strip))
    unit, words = ("characters", characters) if characters.sum() > _LONGEST_WORD * words.sum() else ("words", words)
    real, fake = (f"{np.median(side):,.0f}" for side in np.split(words, [sides.real]))
    for limit in np.unique(
        np.quantile(words, np.r_[0.01, 1:_NUM_LENGTHS, _NUM_LENGTHS - 0.2] / _NUM_LENGTHS, method="lower")
    ):
        is_longer = words > limit
        what, holds = ("more than", is_longer) if _is_added(is_longer, sides) else ("at most", ~is_longer)
        said = f"length: there are {what} {limit:,} {unit} in {{}}. The median is {fake}, and {real} in real texts"
        yield _Trait("length", said.format, holds)


def _duplicates(keys: list[Integers], corpus: Corpus) -> _Trait:
    """A side with more texts has more duplicates, so both must differ among equally many too."""
    among, counts = repeats(*keys)
    copies = np.concatenate([np.bincount(side)[side] for side in keys]) * (corpus.lengths > 0)
    commonest = textwrap.shorten(corpus.texts[int(copies.argmax())], 80, placeholder="…")

    def sentence(shares: str) -> str:
        return f'duplicates: there is an exact copy of {shares}. The most frequent is "{commonest}"'

    return _Trait("duplicates", sentence, (copies > 1) & (among.p_value(counts) <= LEVEL / 100))


def _of_phrases(corpus: Corpus, sides: Sides) -> list[_Candidate]:
    kinds = [phrases for phrases in corpus.phrases() if len(phrases.codes)]
    tried, candidates = 2 * sum(int(phrases.codes[-1]) + 1 for phrases in kinds), list[_Candidate]()
    for phrases in kinds:
        owners, count = corpus.owners[phrases.starts], int(phrases.codes[-1]) + 1
        is_first = np.append(True, (np.diff(phrases.codes) > 0) | (np.diff(owners) > 0))
        by_side = [owners < sides.real, owners >= sides.real]
        in_texts, times = (
            [np.bincount(phrases.codes[s & some], minlength=count) for s in by_side] for some in (is_first, True)
        )
        is_placed = phrases.place != "anywhere"
        most = np.full(count, math.inf) if is_placed else _evidence_per_token(in_texts, times, corpus, sides)
        evidence = np.minimum(most, sides.evidence(in_texts))
        for code in np.argsort(-evidence)[:_MOST_WEIGHED]:
            make = partial(_phrase, corpus, phrases, code, sides, float(most[code]))
            is_added = in_texts[1][code] * sides.real > in_texts[0][code] * sides.fake
            preference = (_PLACED if is_placed else 1.0) * (_ADDED if is_added else 1.0)
            candidates.append((float(evidence[code]), preference, tried, make))
    return candidates


def _phrase(corpus: Corpus, phrases: Phrases, code: int, sides: Sides, most_evidence: float) -> _Trait:
    """It grows by how it goes on in the side that has more of it, as far as that keeps it as telling."""

    def placed(starts: Integers, length: int) -> Any:
        by_place = {"opening": corpus.offsets[starts] == 0, "ending": corpus.rests[starts] == length}
        return np.bincount(corpus.owners[starts], by_place.get(phrases.place), len(corpus.texts)) > 0

    starts, length = phrases.starts_of(code), phrases.length
    holds, is_fake = placed(starts, length), corpus.owners[starts] >= sides.real
    typical = starts[is_fake == _is_added(holds, sides)]
    longer, its_length = corpus.grown(typical, length)
    if its_length > length:
        everywhere = corpus.occurrences(longer[0], its_length)
        evidence = [sides.evidence(_counts(own, sides)) for own in (placed(everywhere, its_length), holds)]
        if evidence[0] > 0.8 * evidence[1]:
            typical, starts, length, holds = longer, everywhere, its_length, placed(everywhere, its_length)
    is_ending = phrases.place == "ending" or bool((corpus.rests[starts] == length).all())
    covers = np.zeros(len(corpus.ids), bool)
    covers[(starts[:, None] + np.arange(length)).ravel()] = True
    verb, text = (
        {"anywhere": "is in", "opening": "begins", "ending": "ends"}[phrases.place],
        corpus.spelled(typical, length),
    )
    return _Trait(text, lambda shares: f'"{text}" {verb} {shares}', holds, covers, most_evidence, is_ending)


def _is_echo(trait: _Trait, p_value: float, cause: _Trait, sides: Sides) -> bool:
    if trait.subject == cause.subject:
        return True
    evidence = float(sides.evidence(_counts(trait.holds, sides)))
    left = 0.0
    for stratum in (cause.holds, ~cause.holds):
        left += float(Sides(*_counts(stratum, sides), sides.weight).evidence(_counts(trait.holds & stratum, sides)))
    if not is_explained(evidence, left, p_value, LEVEL):
        return False
    # A finding that splits the sides leaves nothing of any other, whatever its cause.
    if trait.is_ending and cause.subject == "unfinished":
        return True
    if trait.covers is not None and cause.covers is not None and (trait.covers & cause.covers).any():
        return True
    by_side = zip(np.split(trait.holds, [sides.real]), np.split(cause.holds, [sides.real]), strict=True)
    return any(a.std() and b.std() and abs(np.corrcoef(a, b)[0, 1]) * math.sqrt(len(a)) > _RELATED for a, b in by_side)
