"""Compares answers that are free text, by the words that they share.

It needs no model and no corpus, so a decision on sentences depends on its own case alone.
"""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from trackrecord.signals.signal import STAND_IN
from trackrecord.signals.values.labels import plain_numeral

LONGEST_QUESTION = 2000
"""In bytes. A longer text of a case is a document that holds its answer, and is not the question."""
_MOST_READ = 20_000
"""Only so many characters of an answer are compared."""
_STEM = 5
_SLIGHT = 0.05
"""The weight of a word that says little: one of the question's, or one such as "the"."""
_SENTENCE, _WITH_A_STOP = 6, 3
"""A text of so many words is a sentence, and one of so few if it ends as sentences do."""
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"(?:(?<!\S)-)?\d+(?:[.,]\d+)*|[{_UNSPACED}]|[^\W\d_{_UNSPACED}]+[+#]*")
_ACCENTS = re.compile("[\u0300-\u036f]")
_SMALL_WORDS = """a about after all also although am an and any are as at be because been before being
between both but by can could did do does during each for from had has have he her here him his how
however i if in into is it its may me more most my of on only or other our over s she should since so
some such than that the their them then there these they this those through to under up us very was we
were what when where which while who whom whose why will with would you your"""
_SMALL = frozenset(_SMALL_WORDS.split())
_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve"
_DIGITS = {word: str(number) for number, word in enumerate(_NUMBERS.split())}
_DOUBTS = (
    "not no never neither nor t cannot or unlike than nicht kein keine pas non nao niet не 不 没 非"
)
_DOUBTING = frozenset(_DOUBTS.split())
_CURRENCY = re.compile("[$€£¥₹]")
_NEAR_BEFORE, _NEAR_AFTER = 3, 2
_YES_NO = ["yes"], ["no"]

Overlaps = dict[str, dict[str, float]]
"""For each source, the share of its answer that each other source's answer has too."""


def is_sentence(text: str) -> bool:
    """Whether a text reads as prose, and not as a label, a name or JSON."""
    if text.lstrip().startswith(("{", "[")):
        return False
    ends_as_one = text.rstrip().endswith((".", "!", "?", "。"))
    return len(_WORD.findall(text[:_MOST_READ])) >= (_WITH_A_STOP if ends_as_one else _SENTENCE)


def as_question(text: str | None) -> str:
    """Return what a case's text asks, which is nothing if it is long."""
    return text if text and len(text.encode()) <= LONGEST_QUESTION else ""


def overlaps(answers: Mapping[str, str], question: str = "") -> Overlaps:
    """Compare each source's answer with every other's. Names and numbers weigh most."""
    asked = {word[:_STEM] for word in _words(question)}
    weighed = {source: _weights(answer, asked) for source, answer in answers.items()}
    found: Overlaps = {}
    for source, own in weighed.items():
        total = sum(own.values()) or 1
        found[source] = {
            other: round(sum([own[word] for word in own if word in theirs]) / total, 4)
            for other, theirs in weighed.items()
            if other != source
        }
    return found


def most_typical(draws: Sequence[str], question: str = "") -> tuple[int, float]:
    """Return the index of the draw that is most like the rest, and its mean likeness to them all."""
    found = overlaps({str(place): draw for place, draw in enumerate(draws)}, question)
    likeness = [
        (1 + sum((share + found[other][place]) / 2 for other, share in own.items())) / len(draws)
        for place, own in found.items()
    ]
    return likeness.index(max(likeness)), round(max(likeness), 4)


def verdict(answer: str, truth: str, question: str = "") -> bool | None:
    """Return whether a truth shows an answer to be right or wrong, or None if words cannot tell.

    An answer is right if it has all that the truth adds to the question, with no word of doubt
    beside it. A sentence that does not may still say the same in other words, so it is not wrong.
    """
    said, known = _words(answer), _words(truth)
    if not (said and known):
        return answer == truth
    if len(signs := set(_CURRENCY.findall(answer + truth))) > 1 and signs != set(
        _CURRENCY.findall(answer)
    ):
        return None
    if said == known:
        return True
    if known in _YES_NO and said[:1] in _YES_NO:
        return said[:1] == known
    telling = [word for word in known if word not in _SMALL and known not in _YES_NO]
    is_bare = len(said) <= _WITH_A_STOP and not is_sentence(answer)
    if telling and is_bare and [word for word in said if word not in _SMALL] == telling:
        return True
    asked = set(_words(question))
    in_order = (
        is_sentence(truth) or len(telling) > 2 or sum(word[-1].isdigit() for word in telling) > 1
    )
    if _states(said, [word for word in telling if word not in asked], known, in_order):
        return True
    shares_a_word = {word[:_STEM] for word in said} & {word[:_STEM] for word in telling}
    return False if is_bare and not is_sentence(truth) and not shares_a_word else None


def _states(said: list[str], wanted: list[str], truth: list[str], in_order: bool) -> bool:
    rest = iter(said)
    if not wanted or not all(word in (rest if in_order else said) for word in wanted):
        return False
    places = [said.index(word) for word in wanted]
    near = said[max(min(places) - _NEAR_BEFORE, 0) : max(places) + _NEAR_AFTER + 1]
    return not _DOUBTING.intersection(near).difference(truth)


def _spelt(text: str) -> list[str]:
    text = text[:_MOST_READ]
    if not text.isascii():
        text = _ACCENTS.sub("", unicodedata.normalize("NFKD", text))
    return _WORD.findall(text)


def _words(text: str) -> list[str]:
    return [_plain(word) for word in _spelt(text)]


def _plain(word: str) -> str:
    if word[-1].isdigit():
        return plain_numeral(word) or word
    return _DIGITS.get(folded := word.casefold(), folded)


def _weights(text: str, asked: set[str]) -> dict[str, float]:
    """Weigh a text's words, by their first letters. Short words weigh less, in any language."""
    if text.startswith(STAND_IN):
        return {text: 1.0}
    weights: dict[str, float] = {}
    for spelt in dict.fromkeys(_spelt(text)):
        word = _plain(spelt)
        is_number = word[-1].isdigit()
        if word in _SMALL or word[:_STEM] in asked:
            weight = _SLIGHT
        elif is_number or not spelt.islower():
            weight = 1.0
        else:
            weight = min(len(word), _STEM) / _STEM / 2
        weights.setdefault(word if is_number else word[:_STEM], weight)
    return weights or {text: 1.0}
