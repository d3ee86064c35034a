"""When a result is reused, and when a machine may make one."""

from dataclasses import replace

import pytest
from plugin import install_policy

from hire.common.errors import InputError
from hire.sim.config import SimConfig
from hire.sim.sweep.identity import identify, mismatch
from hire.sim.sweep.store import SweepStore

FILES = {"run.json": b"{}", "jobs.parquet": b"rows"}


@pytest.fixture
def config(tmp_path, monkeypatch):
    install_policy(tmp_path, "mine", "import json, numpy\nfrom my_weights import WEIGHT\n")
    for name in ("my_weights.py", "unrelated.py", "t.csv", "net.yaml", "store.yaml"):
        (tmp_path / name).write_text("# one\n")
    monkeypatch.syspath_prepend(tmp_path)
    files = {"trace": "t.csv", "topology": "net.yaml", "compstore": "store.yaml"}
    return SimConfig(policy="mine", **{key: tmp_path / name for key, name in files.items()})


@pytest.fixture
def store(config, tmp_path):
    store = SweepStore(tmp_path / "out", identify([config]))
    with store.writing():
        store.add(config, FILES, 2.5)
    return store


def key(config):
    return identify([config]).key(config)


@pytest.mark.parametrize("name", ["mine.py", "my_weights.py", "t.csv", "net.yaml", "store.yaml"])
def test_an_edit_of_the_same_length_changes_the_key_and_makes_a_machine_unfit(config, tmp_path, name):
    before = identify([config])
    path = tmp_path / name
    path.write_text(path.read_text().replace("one", "two").replace("json", "math"))
    assert key(config) != before.key(config)
    assert ("policy mine" if name.endswith(".py") else name) in mismatch([config], before)


def test_moving_a_file_or_editing_another_module_keeps_the_key(config, tmp_path):
    before = key(config)
    (tmp_path / "unrelated.py").write_text("# two\n")
    trace, topology = ((tmp_path / name).rename(tmp_path / f"new-{name}") for name in ("t.csv", "net.yaml"))
    assert key(config.model_copy(update={"trace": (trace,), "topology": str(topology)})) == before


def test_each_setting_and_the_software_are_in_the_key(config):
    identity = identify([config])
    changes = {"mu": 0.5, "seed": 1, "switches": "random2", "preset": "paper", "equal_terms": True}
    changes |= {"start": 1, "duration": 2, "warm_up": 1, "topology": "single"}
    keys = {identity.key(config.model_copy(update={name: value})) for name, value in changes.items()}
    newer = replace(identity, software={**identity.software, "ortools": "99"})
    assert len(keys | {identity.key(config), newer.key(config)}) == len(changes) + 2
    assert "the sweep began with 99" in mismatch([config], newer)


def test_a_machine_that_lacks_the_trace_says_which(config):
    identity = identify([config])
    config.trace[0].unlink()
    assert mismatch([config], identity) == f"cannot read {config.trace[0]}: No such file or directory"


def test_only_the_run_that_was_stored_is_found(store, config):
    assert store.find(config).seconds == 2.5
    assert store.find(config.model_copy(update={"seed": 1})) is None


@pytest.mark.parametrize("name", ["jobs.parquet", "sweep.json"])
def test_a_damaged_result_is_made_again(store, config, name):
    (store.directory(config) / name).write_bytes(b"[")
    assert store.find(config) is None
    with store.writing():
        store.add(config, FILES, 3)
    assert store.find(config).seconds == 3


def test_one_sweep_at_a_time_holds_the_directory_and_clears_what_a_killed_one_left(store):
    (store.scratch / "half").mkdir(parents=True)
    with store.writing():
        assert not list(store.scratch.iterdir())
        with pytest.raises(InputError, match="another sweep"), store.writing():
            pass
        assert store.scratch.exists()
