"""Turn lower-case text into search terms, as Lucene's English analyzer does."""

from __future__ import annotations

from functools import lru_cache

import regex

from taskperturb_envs.worlds.webshop.catalogue.stemmer import stem

STOP_WORDS = frozenset(
    regex.findall(
        r"\w+",
        "a an and are as at be but by for if in into is it no not of on or such that the their then there "
        "these they this to was will with",
    )
)
_LONGEST_TOKEN = 255
_POSSESSIVES = ("'s", "\u2019s", "\uff07s")

# Unicode's word boundaries (UAX #29). In Lucene's version, no modifier symbol or skin tone is part of a word.
_MARK = r"[[\p{WB=Extend}\p{WB=Format}\p{WB=ZWJ}]--\p{Sk}]"
_MARKS = f"{_MARK}*+"
_LETTER = rf"(?:[[\p{{WB=ALetter}}\p{{WB=Hebrew_Letter}}]--\p{{Sk}}]{_MARKS})"
_DIGIT = rf"(?:\p{{WB=Numeric}}{_MARKS})"
_JOINER = rf"(?:\p{{WB=ExtendNumLet}}{_MARKS})"
_LETTERS = rf"{_LETTER}++(?:[\p{{WB=MidLetter}}\p{{WB=MidNumLet}}']{_MARKS}{_LETTER}++)*+"
_NUMBER = rf"{_DIGIT}++(?:[\p{{WB=MidNum}}\p{{WB=MidNumLet}}']{_MARKS}{_DIGIT}++)*+"
_RUN = rf"(?:(?:{_LETTERS}|{_NUMBER})++|(?:\p{{WB=Katakana}}{_MARKS})++)"
_WORD = rf"{_JOINER}*+{_RUN}(?:{_JOINER}++{_RUN})*+{_JOINER}*+"
_UNSPACED = rf"[\p{{Han}}\p{{Hiragana}}]{_MARKS}|(?:\p{{Line_Break=SA}}{_MARKS})++"
# Extended_Pictographic as of Emoji 11, which Lucene 8 has. Later versions drop symbols such as the star.
_PICTOGRAPH = (
    r"[\xa9\xae\u203c\u2049\u2122\u2139\u2194-\u2199\u21a9\u21aa\u231a\u231b\u2328\u2388\u23cf\u23e9-\u23f3"
    r"\u23f8-\u23fa\u24c2\u25aa\u25ab\u25b6\u25c0\u25fb-\u25fe\u2600-\u2605\u2607-\u2612\u2614-\u2685"
    r"\u2690-\u2705\u2708-\u2712\u2714\u2716\u271d\u2721\u2728\u2733\u2734\u2744\u2747\u274c\u274e"
    r"\u2753-\u2755\u2757\u2763-\u2767\u2795-\u2797\u27a1\u27b0\u27bf\u2934\u2935\u2b05-\u2b07\u2b1b\u2b1c"
    r"\u2b50\u2b55\u3030\u303d\u3297\u3299\U0001f000-\U0001f0ff\U0001f10d-\U0001f10f\U0001f12f"
    r"\U0001f16c-\U0001f171\U0001f17e\U0001f17f\U0001f18e\U0001f191-\U0001f19a\U0001f1ad-\U0001f1e5"
    r"\U0001f201-\U0001f20f\U0001f21a\U0001f22f\U0001f232-\U0001f23a\U0001f23c-\U0001f23f"
    r"\U0001f249-\U0001f53d\U0001f546-\U0001f64f\U0001f680-\U0001f6ff\U0001f774-\U0001f77f"
    r"\U0001f7d5-\U0001f7ff\U0001f80c-\U0001f80f\U0001f848-\U0001f84f\U0001f85a-\U0001f85f"
    r"\U0001f888-\U0001f88f\U0001f8ae-\U0001f8ff\U0001f90c-\U0001f93a\U0001f93c-\U0001f945"
    r"\U0001f947-\U0001fffd]"
)
_TRAIL = rf"[{_MARK}--[\ufe0e\ufe0f]]*+"
_TONED = rf"(?:\p{{Emoji_Modifier_Base}}{_TRAIL})?\p{{Emoji_Modifier}}{_TRAIL}"
_PICTURE = rf"(?:{_TONED}|{_PICTOGRAPH}{_TRAIL}\ufe0f?+)"
_EMOJI = (
    rf"\u200d*+{_PICTURE}(?:(?:(?<=\u200d)|\u200d++){_PICTURE})*+"
    rf"|(?:\p{{WB=Regional_Indicator}}{_MARKS}){{2}}|[#*]\ufe0f?\u20e3"
)
# The last branch passes over a row of underscores once, and not once for each of them.
_TOKEN = regex.compile(f"{_WORD}|{_UNSPACED}|{_EMOJI}|_+(*SKIP)(*FAIL)", regex.VERSION1)


def terms(text: str) -> list[str]:
    return [term for piece in text.split(" ") for term in _remembered(piece)]


def piece_terms(piece: str) -> tuple[str, ...]:
    """Return the terms of text with no space. No token spans a space, so callers can remember these."""
    tokens, position = [], 0
    while found := _TOKEN.search(piece, position):
        if len(found[0]) > _LONGEST_TOKEN:
            found = _TOKEN.match(piece, found.start(), found.start() + _LONGEST_TOKEN) or found
        tokens.append(found[0][:-2] if found[0].endswith(_POSSESSIVES) else found[0])
        position = found.end()
    return tuple(stem(token) for token in tokens if token not in STOP_WORDS)


_remembered = lru_cache(maxsize=2**14)(piece_terms)
