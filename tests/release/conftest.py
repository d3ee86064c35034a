import json
import os
from pathlib import Path

import pytest

EXPECTED = Path(__file__).with_name("e00ef3c") / "expected"


def differences(then, now, place):
    """A mapping may gain keys, a set may gain members, and a float may differ by noise."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            if key in now:
                yield from differences(value, now[key], f"{place}/{key}")
            else:
                yield f"{place}/{key} is gone"
    elif place.startswith("python/") and place.endswith("/required"):  # a parameter may gain a default
        yield from (f"{place}: {name} is new" for name in now.split() if name not in then.split())
    elif isinstance(now, set):
        yield from (f"{place}: {member} is gone" for member in then if member not in now)
    elif isinstance(then, list) and isinstance(now, list | tuple) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, f"{place}/{index}")
    elif now != (pytest.approx(then, rel=1e-6, abs=1e-9) if isinstance(then, float) else then):
        yield f"{place} was {then!r}, and is {now!r}"


@pytest.fixture
def held():
    """Compares a value with what the release gave under that name."""

    def compare(name, now):
        path = EXPECTED / f"{name}.json"
        if os.environ.get("HIRE_FREEZE") and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(now, indent=1, default=sorted) + "\n")
        found = list(differences(json.loads(path.read_text()), now, name))
        assert not found, "\n".join(found)

    return compare
