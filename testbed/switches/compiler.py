"""From the name of a user's program to the two files that a switch loads. Sources are compiled and cached."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hire.common.errors import HireError, HireWarning, InputError
from hire.common.files import cache_folder, hand_over, private_folder
from hire.p4src.program import COMPILER, COMPILER_FIX

DIGEST_KEY = "hire_source_digest"
"""In the JSON that we compile. Switches ignore it."""
P4INFO_ENDINGS = (".p4info.txtpb", ".p4info.txt", ".p4info.bin", ".p4info", "_p4rt.txt")
_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)', re.MULTILINE)


class ProgramFiles(NamedTuple):
    json: Path
    p4info: Path


def program_files(path: str | Path) -> ProgramFiles:
    """`path` is a P4 source, or p4c's JSON with its P4Info beside it."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if path.suffix.lower() != ".json":
        return _from_source(path)
    if files := _with_p4info(path):
        return files
    raise InputError(f"{path} has no P4Info beside it, such as {path.stem}{P4INFO_ENDINGS[0]}")


def compile_into(source: Path, folder: Path) -> ProgramFiles:
    """Leaves NAME.json and NAME.p4info.txtpb there, which stand in for the source where there is no p4c."""
    if not source.is_file():
        raise InputError(f"{source}: no such file")
    cached = _cached(source)
    for file in cached:
        shutil.copyfile(file, private_folder(folder) / file.name)
        hand_over(folder / file.name)
    return ProgramFiles(*(folder / file.name for file in cached))


def source_digest(source: Path) -> str:
    """Of the source and all that it includes, but the compiler's own headers. Line endings do not count."""
    digest, paths = hashlib.sha256(), [source.resolve()]
    for path in paths:
        text = path.read_bytes().replace(b"\r\n", b"\n")
        digest.update(hashlib.sha256(text).digest())
        for name in map(os.fsdecode, _INCLUDE.findall(text)):
            found = ((folder / name).resolve() for folder in (path.parent, source.parent))
            paths += [each for each in dict.fromkeys(found) if each.is_file() and each not in paths]
    return digest.hexdigest()


def _with_p4info(compiled: Path) -> ProgramFiles | None:
    names = [f"{compiled.stem}{middle}{ending}" for ending in P4INFO_ENDINGS for middle in ("", ".p4")]
    p4info = next((path for path in map(compiled.with_name, names) if path.is_file()), None)
    return ProgramFiles(compiled, p4info) if p4info and compiled.is_file() else None


def _from_source(source: Path) -> ProgramFiles:
    """Compiled files beside it or in build/ serve if they are known to be current, or if there is no p4c."""
    places = (source.parent, source.parent / "build")
    found = [files for folder in places if (files := _with_p4info(folder / f"{source.stem}.json"))]
    digests = {
        files: re.search(rf'"{DIGEST_KEY}": *"(\w+)"', files.json.read_text("latin-1")) for files in found
    }
    for files, digest in digests.items():
        if digest and digest[1] == source_digest(source):
            return files
    if shutil.which(COMPILER) or not found:
        return _cached(source)
    if digests[found[0]]:
        raise HireError(
            f"{source} has changed since {found[0].json} was made, and {COMPILER} is not on PATH;"
            f" run `hire compile {source}` where it is"
        )
    message = f"{COMPILER} is not on PATH, so {found[0].json} stands in for {source.name}, unchecked"
    warnings.warn(message, HireWarning, stacklevel=1)
    return found[0]


def _cached(source: Path) -> ProgramFiles:
    if not (compiler := shutil.which(COMPILER)):
        raise HireError(
            f"{source} needs {COMPILER}, which is not on PATH; {COMPILER_FIX},"
            f" or run `hire compile {source}` where it is, and keep the two files beside the source"
        )
    digest, binary = source_digest(source), Path(compiler).stat()
    key = hashlib.sha256(repr((digest, source.name, binary.st_size, binary.st_mtime_ns)).encode())
    folder = private_folder(cache_folder() / "p4c") / key.hexdigest()[:32]
    if not folder.is_dir():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = private_folder(Path(scratch) / "draft")
            _compile(source, _files_in(draft, source), digest)
            with suppress(OSError):  # another process was first
                draft.rename(folder)
    return _files_in(folder, source)


def _files_in(folder: Path, source: Path) -> ProgramFiles:
    return ProgramFiles(folder / f"{source.stem}.json", folder / f"{source.stem}{P4INFO_ENDINGS[0]}")


def _compile(source: Path, out: ProgramFiles, digest: str) -> None:
    """In the source's folder, so that the positions in the JSON do not name it."""
    name = f"./{source.name}" if source.name.startswith("-") else source.name
    command = [COMPILER, "-I.", "-o", str(out.json), "--p4runtime-files", str(out.p4info), name]
    done = subprocess.run(command, cwd=source.parent, capture_output=True, errors="replace", check=False)
    if done.returncode or not out.json.exists():
        complaint = done.stderr.strip() or f"{COMPILER} ended with status {done.returncode}"
        raise InputError(f"{source} does not compile:\n{complaint}")
    compiled = {DIGEST_KEY: digest} | json.loads(out.json.read_bytes(), object_hook=_without_system_paths)
    out.json.write_text(json.dumps(compiled, separators=(",", ":")) + "\n")


def _without_system_paths(node: dict[str, object]) -> dict[str, object]:
    """The compiler names its own headers by where it is installed."""
    if isinstance(name := node.get("filename"), str) and Path(name).is_absolute():
        node["filename"] = Path(name).name
    return node
