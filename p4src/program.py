"""The compiled resident program, and how p4c makes it."""

import hashlib
import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

SOURCES = Path(__file__).parent
COMPILER = "p4c-bm2-ss"
COMPILER_FIX = "install p4c: https://github.com/p4lang/p4c#installation"
MANIFEST_VERSION = 1

SIZES = {
    name: int(value)
    for name, value in re.findall(r"const bit<\d+> (\w+) = (\d+);", (SOURCES / "sizes.p4").read_text())
}
"""The constants of `sizes.p4`."""
PAGE_RECORDS = 1 << SIZES["PAGE_BITS"]


class CompileError(Exception):
    pass


class Plugin(NamedTuple):
    """A user's service: the control `control`, in the file `source`."""

    name: str
    number: int
    control: str
    source: Path
    wide: bool = False
    """Whether the control also takes `payload` and `held`."""

    @property
    def call(self) -> str:
        return f"{self.control}.apply(inc, self, summary, record, verdict{', payload, held' * self.wide});"

    @property
    def fingerprint(self) -> str:
        return _digest([f"{self.number} {self.control}", self.source.read_text("utf-8-sig")])


@dataclass(frozen=True)
class Program:
    """A folder with what p4c made. The default is the one that ships with HIRE."""

    folder: Path = SOURCES

    @property
    def json(self) -> Path:
        return self.folder / "hire.json"

    @property
    def p4info(self) -> Path:
        return self.folder / "hire.p4info.txtpb"

    @property
    def manifest(self) -> Path:
        return self.folder / "manifest.json"

    @property
    def is_current(self) -> bool:
        """Whether it was compiled from today's sources."""
        return bool(json.loads(self.manifest.read_bytes())["sources"] == sources_hash())

    @property
    def plugins(self) -> dict[str, str]:
        """The fingerprint of each user's service in it."""
        return dict(json.loads(self.manifest.read_bytes())["plugins"])


def _digest(texts: Sequence[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()


def sources_hash() -> str:
    return _digest([path.read_text() for path in sorted(SOURCES.glob("*.p4"))])


def _dispatcher(plugins: Sequence[Plugin]) -> str:
    includes = "".join(f'#include "plugin_{plugin.number}.p4"\n' for plugin in plugins)
    branches = " else ".join(f"if (self.service == {p.number}) {{ {p.call} }}" for p in plugins)
    return includes + (SOURCES / "plugins.p4").read_text().replace("apply { }", f"apply {{ {branches} }}")


def compile_program(folder: Path, plugins: Sequence[Plugin] = ()) -> Program:
    """Compile into `folder`, which is left as it was if that fails."""
    if not shutil.which(COMPILER):
        raise CompileError(f"{COMPILER} is not on PATH; {COMPILER_FIX}")
    program = Program(folder)
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        for source in SOURCES.glob("*.p4"):
            shutil.copy(source, work)
        for plugin in plugins:
            (work / f"plugin_{plugin.number}.p4").write_text(plugin.source.read_text("utf-8-sig"), "utf-8")
        if plugins:
            (work / "plugins.p4").write_text(_dispatcher(plugins))
        outputs = ["-o", program.json.name, "--p4runtime-files", program.p4info.name]
        command = [COMPILER, "--Wdisable=unused", *outputs, "hire.p4"]
        compiler = subprocess.run(command, cwd=work, capture_output=True, text=True, check=False)
        if compiler.returncode:
            complaint = compiler.stderr.strip()
            for plugin in plugins:
                complaint = complaint.replace(f"plugin_{plugin.number}.p4", str(plugin.source))
            raise CompileError(f"{COMPILER} failed:\n{complaint}")
        # Source positions would carry this machine's paths, and triple what each switch is sent.
        compiled = json.loads(
            (work / program.json.name).read_bytes(),
            object_hook=lambda node: {key: value for key, value in node.items() if key != "source_info"},
        )
        folder.mkdir(parents=True, exist_ok=True)
        program.json.write_text(json.dumps(compiled, separators=(",", ":")) + "\n")
        shutil.copy(work / program.p4info.name, program.p4info)
    manifest = {
        "version": MANIFEST_VERSION,
        "sources": sources_hash(),
        "plugins": {plugin.name: plugin.fingerprint for plugin in plugins},
    }
    program.manifest.write_text(json.dumps(manifest, indent=2) + "\n")
    return program
