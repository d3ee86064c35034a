"""The headings of a table: when two are the same, when they name nothing, and when one resembles a name."""

import re
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher

ALIKE = 0.8
"""The least `SequenceMatcher.ratio` of a misspelt word and the right one."""
_NUMBERED = re.compile(r"(|c|v|x|f|col|column|field|var)(\d{1,3})")


def spelling(heading: str) -> str:
    """`Mem (GB)`, `memGb` and `mem_gb` have the same."""
    return re.sub(r"[\W_]+", "", heading.lower())


def is_nameless(heading: str) -> bool:
    """pandas calls a column with no heading `Unnamed: 0` when it reads the file again."""
    return bool(re.fullmatch(r"|unnamed\d+", spelling(heading)))


def only_count(headings: Sequence[str]) -> bool:
    """Whether they are `0,1,2`, `V1,V2,V3` or the like, which a program gives to a table with no header."""
    found = [_NUMBERED.fullmatch(spelling(heading)) for heading in headings]
    numbers = [int(each[2]) for each in found if each]
    return any(numbers == list(range(first, first + len(headings))) for first in (0, 1))


def resemblance(heading: str, words: Iterable[str]) -> float:
    """From 0 to 1: how near the heading, or a word of it, comes to one of `words`."""
    words = [spelling(word) for word in words]
    parts = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", heading)
    return max(
        max(SequenceMatcher(None, part, word).ratio(), ALIKE * (len(part) > 2 and word.startswith(part)))
        for part in map(spelling, [heading, *parts])
        for word in words
    )
