import json
import os
import shutil

import pytest
from live import EXAMPLES

from hire.common.errors import HireError, HireWarning, InputError
from hire.testbed.switches.compiler import DIGEST_KEY, compile_into, program_files

STAND_IN = """#!/bin/sh
echo run >> runs
read first < "$6"
[ "$first" = broken ] && { echo "a.p4(1): syntax error" >&2; exit 1; }
echo '{"source_info": {"filename": "/usr/share/v1model.p4"}}' > "$3"; echo info > "$5"
"""


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A program of two files, and a compiler that counts its runs."""
    (tools := tmp_path / "bin").mkdir()
    (tools / "p4c-bm2-ss").write_text(STAND_IN)
    (tools / "p4c-bm2-ss").chmod(0o755)
    monkeypatch.setitem(os.environ, "PATH", str(tools))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "sizes.p4").write_text("one")
    (tmp_path / "a.p4").write_text('#include <core.p4>\n#include "sizes.p4"\n')
    return tmp_path / "a.p4"


def test_a_source_is_compiled_again_only_when_it_or_an_include_changes(source):
    first = program_files(source)
    assert program_files(source) == first
    assert json.loads(first.json.read_text())["source_info"] == {"filename": "v1model.p4"}
    source.with_name("sizes.p4").write_text("two")
    assert program_files(source) != first
    assert source.with_name("runs").read_text().count("run") == 2
    source.write_text("broken\n")
    with pytest.raises(InputError, match=r"does not compile:\na.p4\(1\): syntax error"):
        program_files(source)


def test_with_no_compiler_only_current_files_stand_in(source):
    kept = compile_into(source, source.parent)
    shutil.rmtree(source.with_name("bin"))
    source.write_bytes(source.read_bytes().replace(b"\n", b"\r\n"))
    assert program_files(source) == program_files(kept.json) == kept
    source.with_name("sizes.p4").write_text("two")
    with pytest.raises(HireError, match="has changed since"):
        program_files(source)
    kept.json.write_text(kept.json.read_text().replace(DIGEST_KEY, "other"))
    with pytest.warns(HireWarning, match="unchecked"):
        assert program_files(source) == kept
    kept.json.unlink()
    with pytest.raises(HireError, match="needs p4c-bm2-ss"):
        program_files(source)


def test_the_example_was_compiled_from_its_source(monkeypatch):
    monkeypatch.setitem(os.environ, "PATH", "")
    assert program_files(EXAMPLES / "network/router.p4").json == EXAMPLES / "network/router.json"
