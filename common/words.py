"""Pieces of sentences."""

from collections.abc import Iterable

NAMES_LISTED = 6


def listed(names: Iterable[str], most: int = NAMES_LISTED) -> str:
    """Such as "a, b and c", or "a, b and 7 more". Each name comes once."""
    shown = list(dict.fromkeys(names))
    if len(shown) > most + 1:
        shown[most:] = [f"{len(shown) - most:,} more"]
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def sentence(text: str) -> str:
    """With a full stop. The first letter stays as it is, since it may begin a name."""
    return f"{text.rstrip().rstrip('.')}."
