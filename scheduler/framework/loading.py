"""From what a user names, and the options that they give, to a policy."""

import hashlib
import inspect
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from pathlib import Path
from pickle import PicklingError
from types import ModuleType
from typing import Any, NamedTuple

import yaml
from pydantic import ConfigDict, TypeAdapter, ValidationError

from hire.common.documents import fold
from hire.common.errors import HireWarning, InputError, unknown
from hire.scheduler.defaults import DEFAULT_POLICY
from hire.scheduler.framework.policy import Policy

PolicySpec = str | Path | Policy | Callable[..., Policy]
"""An installed policy's name; `mine.py` or `mine.py:Class`; a class; or a policy itself."""


class PolicyChoice(NamedTuple):
    """A policy as a user named it, with its options."""

    spec: PolicySpec = DEFAULT_POLICY
    options: Mapping[str, object] | None = None

    def load_live(self) -> Policy:
        """Warns of the policy's parts that work only in the simulator."""
        policy = load_policy(*self)
        for part in getattr(policy, "simulator_only", ()):
            message = f"{policy_name(self.spec)}: {part} works only in the simulator, and is off"
            warnings.warn(message, HireWarning, stacklevel=1)
        return policy

    def pickled(self) -> bytes:
        """For another process. An object's own module goes along, since it may not be importable there."""
        import cloudpickle

        module = None if isinstance(self.spec, str | Path) else sys.modules.get(self.spec.__module__)
        if module and not module.__name__.startswith("hire."):
            cloudpickle.register_pickle_by_value(module)
        try:
            return bytes(cloudpickle.dumps(self))
        except (TypeError, PicklingError) as error:
            raise InputError(
                f"policy {policy_name(self.spec)} cannot be sent to the controller: {error}"
            ) from None


class PolicyOption(NamedTuple):
    """A keyword argument of a policy's constructor."""

    parameter: str
    annotation: Any
    default: Any
    """`inspect.Parameter.empty` if it must be given."""

    @property
    def description(self) -> str:
        notes = getattr(self.annotation, "__metadata__", ())
        return next((note for note in notes if isinstance(note, str)), "")

    def convert(self, value: object) -> object:
        """Text is tried as it stands, then as YAML, and then as a list with commas."""
        readings: list[object] = (
            [None, value] if fold(value) == "none" and self.annotation is not Any else [value]
        )
        if isinstance(value, str):
            with suppress(yaml.YAMLError):
                readings += [parsed for parsed in [yaml.safe_load(value)] if not isinstance(parsed, bool)]
            readings.append(value.split(","))
        adapter = TypeAdapter(list[self.annotation], config=ConfigDict(arbitrary_types_allowed=True))  # type: ignore[name-defined]
        faults = []
        for reading in readings:
            try:
                return adapter.validate_python([reading])[0]
            except ValidationError as error:
                faults.append(error.errors()[0])
        fault = faults[readings.index(value)]
        cause = fault.get("ctx", {}).get("error") or fault["msg"].removeprefix("Input ")
        raise InputError(f"option {fold(self.parameter)}={value}: {cause}")


def installed_policies() -> EntryPoints:
    return entry_points(group="hire.policies")


def is_policy(spec: object) -> bool:
    """Whether it is one already, and not the name or the maker of one."""
    return hasattr(spec, "round") and not isinstance(spec, type)


def policy_file(spec: object) -> tuple[Path, str] | None:
    """The file and the class, which may be "", if `spec` names a file."""
    if not isinstance(spec, str | Path):
        return None
    file, colon, name = str(spec).rpartition(":")
    if colon and file.lower().endswith(".py"):
        return Path(file), name
    return (Path(spec), "") if str(spec).lower().endswith(".py") else None


def policy_name(spec: PolicySpec, folder: Path | None = None) -> str:
    """As results and recordings name it. With `folder`, a file's path is made absolute from there."""
    if found := policy_file(spec):
        path, name = found
        return f"{(folder / os.path.expanduser(path)).resolve() if folder else path}:{name}".removesuffix(":")  # noqa: PTH111
    if isinstance(spec, str | Path):
        name = str(spec).strip().lower()
        return name if "_" not in name or name in installed_policies().names else str(fold(name))
    return str(getattr(spec, "__name__", type(spec).__name__))


def locate(spec: str | Path) -> tuple[Path, str] | EntryPoint:
    """Without running any of the policy's code. A file's folder joins the import path."""
    if found := policy_file(spec):
        if not os.access(found[0], os.R_OK) or found[0].is_dir():
            raise InputError(f"there is no policy file {found[0]}")
        if (folder := str(found[0].resolve().parent)) not in sys.path:
            sys.path.append(folder)
        return found
    if policy_name(spec) not in (installed := installed_policies()).names:
        hint = (
            "; a file is named as mine.py or mine.py:Class"
            if ":" in str(spec) or os.access(spec, os.F_OK)
            else ""
        )
        raise InputError(unknown("policy", str(spec), sorted(installed.names)) + hint)
    return installed[policy_name(spec)]


def policy_class(spec: PolicySpec) -> Callable[..., Policy]:
    if not isinstance(spec, str | Path):
        return spec if callable(spec) else type(spec)
    # Not by its class: once Dask has loaded importlib_metadata, an entry point has that library's.
    return _class_in(*found) if isinstance(found := locate(spec), tuple) else found.load()


def policy_options(factory: Callable[..., Policy]) -> dict[str, PolicyOption]:
    """By the name that `--option` takes. Without an annotation, an option has the type of its default."""
    options, names = {}, getattr(sys.modules.get(factory.__module__), "__dict__", {})
    for name, parameter in inspect.signature(factory).parameters.items():
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            annotation, default = parameter.annotation, parameter.default
            with suppress(NameError):  # an annotation that only a type checker can resolve
                annotation = eval(annotation, names) if isinstance(annotation, str) else annotation
            if annotation is parameter.empty or isinstance(annotation, str):
                annotation = Any if default is None or default is parameter.empty else type(default)
            options[str(fold(name))] = PolicyOption(name, annotation, default)
    return options


def load_policy(spec: PolicySpec, options: Mapping[str, object] | None = None) -> Policy:
    """A fresh policy, unless `spec` is one already."""
    name, given = policy_name(spec), {str(fold(key)): value for key, value in (options or {}).items()}
    policy: Any = spec
    if not is_policy(spec):
        factory = policy_class(spec)
        arguments = dict(_arguments(name, policy_options(factory), given))
        try:
            policy = factory(**arguments)
        except Exception as error:
            raise InputError(f"policy {name} could not be made: {error!r}") from error
    elif given:
        raise InputError(f"the policy {name} is an object already; give its options to its constructor")
    if not callable(getattr(policy, "round", None)):
        raise InputError(f"{name} is not a policy: it has no method `round`")
    checked: Policy = policy
    return checked


def _arguments(
    policy: str, known: Mapping[str, PolicyOption], given: Mapping[str, object]
) -> Iterator[tuple[str, object]]:
    for key in given:
        if key not in known:
            cause = (
                unknown("option", key, known)
                if known
                else f"its constructor names no argument, so {key} cannot be set"
            )
            raise InputError(f"policy {policy}: {cause}")
    for key, option in known.items():
        if key in given:
            yield option.parameter, option.convert(given[key])
        elif option.default is inspect.Parameter.empty:
            raise InputError(f"policy {policy} needs --option {key}=VALUE")


def _class_in(path: Path, name: str) -> Callable[..., Policy]:
    """The named class, or the one policy that the file defines."""
    module = _run(path)
    found = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and callable(getattr(value, "round", None))
    }
    if name:
        if name not in found:
            raise InputError(f"{path}: {unknown('policy class', name, found)}")
        return found[name]
    own = [value for value in dict.fromkeys(found.values()) if value.__module__ == module.__name__]
    if not own:
        raise InputError(f"{path} defines no policy: no class in it has a method `round`")
    if len(own) > 1:
        names = ", ".join(value.__name__ for value in own)
        raise InputError(
            f"{path} defines several policies ({names}); name one, as in {path}:{own[-1].__name__}"
        )
    return own[0]


def _run(path: Path) -> ModuleType:
    """As a module of its own, read afresh each time. It may import the modules beside it."""
    path = path.resolve()
    name = f"hire_policy_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        raise InputError(f"{path}:{line}: {type(error).__name__}: {getattr(error, 'msg', error)}") from error
    return module
