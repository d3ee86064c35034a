"""Writing users' files: each appears whole or not at all."""

import gzip
import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import yaml

from hire.common.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a draft to write, which takes the place of `path` if the block ends without an error."""
    try:
        if path.exists() and not path.is_file():  # a pipe or a device is not ours to replace
            yield path
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".hire-partial-", dir=target.parent) as scratch:
            yield Path(scratch, path.name)
            Path(scratch, path.name).replace(target)
    except OSError as error:
        raise InputError(f"{path}: cannot write there: {error.strerror or error}") from None


@contextmanager
def writing(path: Path) -> Iterator[IO[str]]:
    """A text file, gzipped if its name says so."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with (
        replacing(path) as draft,
        opener(draft, "wt", encoding="utf-8", errors="replace", newline="") as file,
    ):
        yield file


def document_text(data: object, path: Path) -> str:
    """Plain data as the content of that file: JSON if its name ends in `.json`, and else YAML."""
    if path.suffix.lower() == ".json":
        return json.dumps(data, indent=1) + "\n"
    return yaml.safe_dump(data, sort_keys=False, default_flow_style=None, width=110, allow_unicode=True)


def map_leaves(change: Callable[[object], object], data: object) -> Any:
    """Nested data with `change` applied to each key and each scalar. Tuples become lists."""
    if isinstance(data, dict):
        return {change(key): map_leaves(change, value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [map_leaves(change, item) for item in data]
    return change(data)
