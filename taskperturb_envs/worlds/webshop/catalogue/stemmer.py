"""Stem words by Porter's algorithm, in the variant of his reference implementation, which Lucene uses.

PyStemmer has only the published variant, which ranks differently. nltk has this one, but takes longer to
import than the whole shop takes to start.
"""

from __future__ import annotations

from collections.abc import Mapping


def _rules(text: str) -> dict[str, str]:
    return {rule.partition(">")[0]: rule.partition(">")[2] for rule in text.split()}


# In each step, only the first suffix that fits is tried.
_PLURALS = _rules("sses>ss ies>i ss>ss s")
_DOUBLE_SUFFIXES = _rules(
    "ational>ate tional>tion enci>ence anci>ance izer>ize bli>ble alli>al entli>ent eli>e ousli>ous "
    "ization>ize ation>ate ator>ate alism>al iveness>ive fulness>ful ousness>ous aliti>al iviti>ive "
    "biliti>ble logi>log"
)
_SUFFIXES = _rules("icate>ic ative alize>al iciti>ic ical>ic ful ness")
_ENDINGS = _rules("al ance ence er ic able ible ant ement ment ent ou ism ate iti ous ive ize")


def stem(word: str) -> str:
    if len(word) <= 2:
        return word
    word = _without_tense(_replaced(word, _PLURALS, 0))
    if word.endswith("y") and "v" in _shape(word[:-1]):
        word = word[:-1] + "i"
    word = _replaced(_replaced(word, _DOUBLE_SUFFIXES, 1), _SUFFIXES, 1)
    word = _replaced(word, {"ion": ""} if word.endswith(("sion", "tion")) else _ENDINGS, 2)
    if word.endswith("e") and _measure(word[:-1]) > (1 if _ends_short(word[:-1]) else 0):
        word = word[:-1]
    return word[:-1] if word.endswith("ll") and _measure(word) > 1 else word


def _replaced(word: str, rules: Mapping[str, str], least_measure: int) -> str:
    for suffix, replacement in rules.items():
        if word.endswith(suffix):
            root = word.removesuffix(suffix)
            return root + replacement if _measure(root) >= least_measure else word
    return word


def _without_tense(word: str) -> str:
    if word.endswith("eed"):
        return _replaced(word, {"eed": "ee"}, 1)
    root = word.removesuffix("ed" if word.endswith("ed") else "ing")
    if root == word or "v" not in _shape(root):
        return word
    if root.endswith(("at", "bl", "iz")):
        return root + "e"
    if root[-1] == root[-2:-1] and _shape(root).endswith("c"):
        return root if root[-1] in "lsz" else root[:-1]
    return root + "e" if _measure(root) == 1 and _ends_short(root) else root


def _shape(word: str) -> str:
    """Write a "c" for each consonant and a "v" for each vowel."""
    shape = ""
    for letter in word:
        shape += "v" if letter in "aeiou" or (letter == "y" and shape.endswith("c")) else "c"
    return shape


def _measure(word: str) -> int:
    return _shape(word).count("vc")


def _ends_short(word: str) -> bool:
    return _shape(word).endswith("cvc") and word[-1] not in "wxy"
