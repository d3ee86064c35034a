"""A sweep's directory: one folder a run, which appears whole or not at all."""

import re
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import locket
from pydantic import BaseModel

from hire.common.errors import HireError, InputError
from hire.sim.config import SimConfig
from hire.sim.sweep.identity import Identity

STAMP_FILE = "sweep.json"
_SCRATCH = ".scratch"


class Stamp(BaseModel, frozen=True):
    """What a sweep adds to the result of a run."""

    version: Literal[1]
    key: str
    code: str
    policy_code: str
    inputs: str
    seconds: float
    """The wall time of the run's process."""
    sizes: Mapping[str, int]
    wanted_at: float
    """When a sweep last made or reused it. A report draws the latest of a run's results."""


def read_stamp(directory: Path) -> Stamp | None:
    try:
        return Stamp.model_validate_json((directory / STAMP_FILE).read_bytes())
    except (OSError, ValueError):
        return None


class SweepStore:
    """Finds, adds and replaces the results in a sweep's directory."""

    def __init__(self, out: Path, identity: Identity) -> None:
        self.scratch = out.absolute() / _SCRATCH
        self._out = out
        self._identity = identity

    def directory(self, config: SimConfig) -> Path:
        policy = re.sub(r"[^\w\-]", "_", Path(config.policy).name)
        cell = f"{policy}_{config.switches}_mu{config.mu:g}_seed{config.seed}"
        return self._out / f"{cell}_{self._identity.key(config)}"

    def find(self, config: SimConfig) -> Stamp | None:
        """The stamp of this run's result, if it is there and whole."""
        directory = self.directory(config)
        stamp = read_stamp(directory)
        if stamp is None or stamp.key != self._identity.key(config):
            return None
        sizes = {path.name: path.stat().st_size for path in directory.iterdir()}
        return stamp if stamp.sizes.items() <= sizes.items() else None

    def reuse(self, config: SimConfig, stamp: Stamp) -> None:
        _write_stamp(self.scratch, stamp.model_copy(update={"wanted_at": time.time()}))
        (self.scratch / STAMP_FILE).replace(self.directory(config) / STAMP_FILE)

    def add(self, config: SimConfig, files: Mapping[str, bytes], seconds: float) -> None:
        identity, directory = self._identity, self.directory(config)
        partial = self.scratch / directory.name
        partial.mkdir()
        for name, content in files.items():
            (partial / Path(name).name).write_bytes(content)
        stamp = Stamp(
            version=1,
            key=identity.key(config),
            code=identity.code(),
            policy_code=identity.policies[config.policy],
            inputs=identity.inputs(config),
            seconds=round(seconds, 2),
            sizes={name: len(content) for name, content in files.items()},
            wanted_at=time.time(),
        )
        _write_stamp(partial, stamp)
        if directory.exists():
            directory.rename(partial.with_suffix(f"{partial.suffix}.replaced"))
        partial.rename(directory)
        self._log(config).unlink(missing_ok=True)

    def add_log(self, config: SimConfig, output: bytes) -> Path:
        """Keep what a failed run printed."""
        self._log(config).write_bytes(output)
        return self._log(config)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the directory against other sweeps, and clear what a killed one left."""
        lock = locket.lock_file(str(self._out.resolve() / ".lock"), timeout=0)
        try:
            self._out.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except locket.LockError:
            raise InputError(f"{self._out}: another sweep is writing there") from None
        except OSError as error:
            raise InputError(f"{self._out}: cannot write results there: {error.strerror}") from None
        try:
            shutil.rmtree(self.scratch, ignore_errors=True)
            self.scratch.mkdir(exist_ok=True)
            yield
        except OSError as error:
            raise HireError(f"{self._out}: could not write a result: {error}") from None
        finally:
            shutil.rmtree(self.scratch, ignore_errors=True)
            lock.release()

    def _log(self, config: SimConfig) -> Path:
        return Path(f"{self.directory(config)}.log")


def _write_stamp(directory: Path, stamp: Stamp) -> None:
    (directory / STAMP_FILE).write_text(stamp.model_dump_json(indent=2) + "\n", "utf-8")
