"""The YAML and JSON files that users write: one reader, and errors that name the file, line and key."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from hire.common.errors import InputError, unknown
from hire.common.units import format_size, parse_count

MAX_BYTES = 2_000_000
RequestSource = Mapping[str, Any] | str | Path
"""A request, or the path of its file."""
MAX_REQUEST_BYTES = 256_000
MAX_DEPTH = 16
MAX_VALUES = 200_000

Word = TypeVar("Word", bound=str)
Place = tuple[str | int, ...]
"""The keys and list positions that lead to a value."""


class PlacedError(InputError):
    """Something wrong at one place of a document."""

    def __init__(self, place: Place, cause: str) -> None:
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place)
        super().__init__(f"{path.removeprefix('.')}: {cause}" if place else cause)
        self.place = place
        self.cause = cause


def _checked_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.\-]*", name) or len(name.encode()) > 63:
        raise InputError(f"{name!r} is not a name: use up to 63 bytes of letters, digits, '_', '.' and '-'")
    return name


def fold(word: object) -> object:
    """One spelling for a keyword, however it was typed."""
    return word.strip().lower().replace("_", "-") if isinstance(word, str) else word


def choice(what: str, value: object, choices: Sequence[Word]) -> Word:
    for word in choices:
        if word == fold(value):
            return word
    raise InputError(f"{what}: {unknown('value', value, choices)}")


Name = Annotated[str, AfterValidator(_checked_name)]
Keyword = Annotated[str, BeforeValidator(fold)]
FormatVersion = Annotated[Literal[1], BeforeValidator(parse_count)]


class Section(BaseModel):
    """A mapping with fixed keys, in any letter case. A key with no value counts as left out."""

    model_config = ConfigDict(
        frozen=True,
        defer_build=True,
        coerce_numbers_to_str=True,
        alias_generator=lambda name: name.replace("_", "-"),
    )

    @model_validator(mode="before")
    @classmethod
    def _fold_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return {} if data is None else data
        known = [info.alias or name for name, info in cls.model_fields.items()]
        folded: dict[object, object] = {}
        for key, value in data.items():
            if fold(key) not in known:
                raise PlacedError((key,), unknown("key", key, known))
            if fold(key) in folded:
                raise PlacedError((key,), "this key is given twice")
            folded[fold(key)] = value
        return {key: value for key, value in folded.items() if value is not None}

    @model_validator(mode="wrap")
    @classmethod
    def _lose_no_entry(cls, data: Any, read: Callable[[Any], Self]) -> Self:
        """In a mapping of keywords, `SSD` and `ssd` would become one entry."""
        section = read(data)
        for key, given in data.items() if isinstance(data, Mapping) else ():
            kept = vars(section).get(str(fold(key)).replace("-", "_"))
            if isinstance(given, Mapping) and isinstance(kept, Mapping) and len(kept) < len(given):
                first = {fold(name): name for name in reversed(list(given))}
                for name in (name for name in given if first[fold(name)] != name):
                    raise PlacedError((key, name), "this key is given twice")
        return section


S = TypeVar("S", bound=Section)

_WORDING = {
    "missing": "this key is required",
    "dict_type": "should be a mapping of keys to values",
    "model_type": "should be a mapping of keys to values",
    "tuple_type": "should be a list",
    "list_type": "should be a list",
    "frozen_set_type": "should be a list",
    "string_type": "should be a single word",
}


def validate(section: type[S], data: object, place: Place = ()) -> S:
    """Check `data`, which stands at `place`, and report its first fault."""
    try:
        return section.model_validate(data)
    except ValidationError as failure:
        error = failure.errors()[0]
        place += tuple(step for step in error["loc"] if step != "[key]")
        cause = error.get("ctx", {}).get("error")
        if isinstance(cause, PlacedError):
            raise PlacedError(place + cause.place, cause.cause) from None
        if error["type"] == "literal_error" and isinstance(error["input"], str):
            cause = unknown("value", error["input"], re.findall(r"'([^']+)'", error["msg"]))
        wording = _WORDING.get(error["type"], error["msg"].removeprefix("Input ").removeprefix("Value "))
        raise PlacedError(place, str(cause or wording)) from None


@dataclass
class _Reader:
    """Turns YAML nodes into plain data. Scalars stay text, so `no` and `010` mean what they say."""

    lines: dict[Sequence[object], int] = field(default_factory=dict)
    values: int = 0

    def plain(self, node: yaml.Node, place: Place = ()) -> object:
        self.values += 1
        if self.values > MAX_VALUES:
            raise InputError(f"more than {MAX_VALUES:,} values")
        if len(place) > MAX_DEPTH:
            raise InputError(f"nested more than {MAX_DEPTH} deep")
        self.lines.setdefault(tuple(map(fold, place)), node.start_mark.line + 1)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place)
        if isinstance(node, yaml.SequenceNode):
            # A list of names may stand for a mapping, whose faults are placed by name.
            for item in node.value:
                if isinstance(item, yaml.ScalarNode):
                    self.lines[tuple(map(fold, (*place, item.value)))] = item.start_mark.line + 1
            return [self.plain(item, (*place, index)) for index, item in enumerate(node.value)]
        return None if node.tag.endswith(":null") else node.value

    def _mapping(self, node: yaml.MappingNode, place: Place) -> dict[str, object]:
        merged: dict[str, object] = {}
        own: dict[str, object] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise PlacedError(place, "a key should be a single word")
            at = (*place, key.value)
            self.lines[tuple(map(fold, at))] = key.start_mark.line + 1
            if key.value in own:
                raise PlacedError(at, "this key is given twice")
            content = self.plain(value, at)
            if key.tag.endswith(":merge") and isinstance(content, dict):
                merged |= content
            else:
                own[key.value] = content
        return merged | own

    def line_of(self, place: Place) -> int:
        """The line of `place`, or of the nearest thing around it that the file has."""
        steps = tuple(map(fold, place))
        while steps and steps not in self.lines:
            steps = steps[:-1]
        return self.lines.get(steps, 1)


def _compose(path: Path, limit: int) -> yaml.Node:
    with path.open("rb") as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        raise InputError(f"larger than the limit of {format_size(limit)}")
    # JSON may be indented with tabs, which YAML forbids.
    node: yaml.Node | None = yaml.compose(
        content.replace(b"\t", b" ") if path.suffix.lower() == ".json" else content, yaml.SafeLoader
    )
    if node is None:
        raise InputError("the file is empty")
    return node


_SLIPS = {
    r"^[^#]*\xa0": "this line has a no-break space; type a plain one",
    r"^ *\t": "this line is indented with a tab; use spaces",
    r"^\s*(//|/\*)": "a comment starts with #, and JSON has none",
}


def _syntax_fault(error: yaml.MarkedYAMLError) -> tuple[int, object]:
    """The line and the cause. The parser may stumble only on the line after a slip."""
    if not (mark := error.problem_mark):
        return 1, error.problem
    lines = (mark.buffer or "").splitlines()
    for at in range(max(mark.line - 1, 0), min(mark.line + 1, len(lines))):
        for pattern, cause in _SLIPS.items():
            if re.match(pattern, lines[at]):
                return at + 1, cause
    return mark.line + 1, error.problem


@contextmanager
def document(path: Path, limit: int = MAX_BYTES) -> Iterator[object]:
    """The data in a file. An `InputError` raised inside the block gains the file's name and line."""
    reader = _Reader()
    try:
        yield reader.plain(_compose(path, limit))
    except PlacedError as error:
        raise InputError(f"{path}:{reader.line_of(error.place)}: {error}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except RecursionError:
        raise InputError(f"{path}: nested more than {MAX_DEPTH} deep") from None
    except yaml.MarkedYAMLError as error:
        line, cause = _syntax_fault(error)
        raise InputError(f"{path}:{line}: not valid YAML or JSON: {cause}") from None
    except yaml.YAMLError:
        raise InputError(f"{path}: not a UTF-8 text file") from None
