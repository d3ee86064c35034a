"""What decides a result, as digests: the configuration, the input files and the code.

A version number says too little, because people edit the code, and their policy above all, under one number.
"""

import ast
import hashlib
import json
import site
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import distribution, version
from importlib.util import find_spec
from pathlib import Path

from hire.common.errors import InputError
from hire.scheduler.framework.loading import locate, policy_file
from hire.sim.config import SimConfig

_SIMULATOR = ("hire.common", "hire.topologies", "hire.scheduler", "hire.sim")
_DECIDE_NOTHING = (
    "sweep/",
    "report/",
    "results/notebook.py",
    "results/story.py",
    *(f"workload/{name}.py" for name in ("analysis", "outliers", "page", "plots", "summary")),
)
MOST_SENT_BYTES = 1_000_000
"""Of a policy's files, which travel with each run."""
_SOURCE_SUFFIXES = (".py", ".so", ".yaml", ".json")
_LIBRARIES = ("numpy", "ortools", "polars")
"""Their random streams and tie-breaks may change with a release."""


@dataclass(frozen=True)
class Identity:
    """All that some runs depend on besides their configuration, as one machine has it."""

    software: Mapping[str, str]
    policies: Mapping[str, str]
    files: Mapping[str, str]
    """The digest of each input, by its path."""

    def key(self, config: SimConfig) -> str:
        """Equal for two runs only if they give the same result. Where the files lie plays no part."""
        settings = config.model_dump(mode="json", exclude={"trace", "compstore"})
        settings["profile"] = [None if name in self.files else name for name in config.profile]
        if policy_file(config.policy):
            del settings["policy"]
        if config.topology in self.files:
            del settings["topology"]
        return _digest([settings, self.inputs(config), self.software, self.policies[config.policy]])

    def inputs(self, config: SimConfig) -> str:
        return _digest({role: self.files[str(path)] for role, path in input_files(config).items()})

    def code(self) -> str:
        return _digest(self.software)


def identify(configs: Sequence[SimConfig], but: Collection[str] = ()) -> Identity:
    """The policies in `but` are left out."""
    paths = {path for config in configs for path in input_files(config).values()}
    sources = {
        f"{package}/{name}": _file_digest(path)
        for package in _SIMULATOR
        for name, path in _sources(package).items()
        if not name.startswith(_DECIDE_NOTHING)
    }
    software = {
        "HIRE": f"{version('hire-inc')}+{_digest(sources)}",
        "Python": f"{sys.version_info.major}.{sys.version_info.minor}",
        **{library: version(library) for library in _LIBRARIES},
    }
    return Identity(
        software,
        {
            policy: _policy_digest(policy)
            for policy in sorted({config.policy for config in configs} - set(but))
        },
        {str(path): _file_digest(path) for path in sorted(paths)},
    )


def mismatch(configs: Sequence[SimConfig], expected: Identity, but: Collection[str] = ()) -> str | None:
    """Why this machine would not give the results that `expected` stands for."""
    try:
        found = identify(configs, but)
    except InputError as error:
        return str(error)
    for name, release in found.software.items():
        if release != expected.software[name]:
            return f"it has {name} {release}, and the sweep began with {expected.software[name]}"
    for policy, digest in found.policies.items():
        if digest != expected.policies[policy]:
            return f"the code of policy {policy} is not what the sweep began with"
    for path, digest in found.files.items():
        if digest != expected.files[path]:
            return f"the content of {path} is not what the sweep began with"
    return None


def input_files(config: SimConfig) -> dict[str, Path]:
    files = {f"trace {index}": path for index, path in enumerate(config.trace)}
    files |= {f"profile {n}": Path(name) for n, name in enumerate(config.profile) if Path(name).is_absolute()}
    if config.compstore:
        files["compstore"] = config.compstore
    if Path(config.topology).is_absolute():
        files["topology"] = Path(config.topology)
    return files


def files_to_send(policy: str) -> dict[str, bytes]:
    """A policy's file and the modules beside it that it imports, by their paths within its folder.

    Empty for an installed policy, and for one that is too large to send.
    """
    if not isinstance(found := locate(policy), tuple):
        return {}
    folder = found[0].resolve().parent
    paths = [found[0].resolve(), *(path.resolve() for path in _imported(_imports(found[0])).values())]
    paths = [path for path in paths if path.is_relative_to(folder)]
    if sum(path.stat().st_size for path in paths) > MOST_SENT_BYTES:
        return {}
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _policy_digest(name: str) -> str:
    """Covers the package of a user's policy, and whatever it imports that is not an installed library."""
    origin: list[object]
    if isinstance(found := locate(name), tuple):
        origin, files = [found[1], _file_digest(found[0])], _imported(_imports(found[0]))
    else:
        own = found.module.partition(".")[0]
        origin, files = [found.value, found.dist and found.dist.version], _imported([own], own)
    return _digest([*origin, {file: _file_digest(path) for file, path in files.items()}])


def _imported(roots: Iterable[str], own: str = "") -> dict[str, Path]:
    """The files of these packages and of all that they import. Of installed libraries, only `own` counts."""
    files, packages = {}, list(roots)
    beside_numpy = str(distribution("numpy").locate_file(""))  # which may be on PYTHONPATH
    libraries = [*site.getsitepackages(), site.getusersitepackages(), beside_numpy]
    seen = {"hire", "__main__", *sys.stdlib_module_names}
    while packages:
        if (package := packages.pop()) not in seen:
            seen.add(package)
            for file, path in _sources(package).items():
                if package == own or not any(map(path.is_relative_to, libraries)):
                    files[f"{package}/{file}"] = path
                    packages += _imports(path)
    return files


def _sources(package: str) -> dict[str, Path]:
    """The files of a module or a package, by their names within it."""
    spec = find_spec(package)
    if spec is None:
        return {}
    if spec.submodule_search_locations is None:
        return {"": Path(spec.origin)} if spec.origin and spec.has_location else {}
    return {
        path.relative_to(folder).as_posix(): path
        for folder in spec.submodule_search_locations
        for path in Path(folder).rglob("[!.]*")
        if path.suffix in _SOURCE_SUFFIXES
    }


def _imports(path: Path) -> Iterator[str]:
    """The top-level packages that a file imports."""
    try:
        nodes: Iterable[ast.AST] = ast.walk(ast.parse(path.read_bytes())) if path.suffix == ".py" else ()
    except SyntaxError as error:
        raise InputError(f"{path}:{error.lineno}: {error.msg}") from None
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _file_digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:12]
