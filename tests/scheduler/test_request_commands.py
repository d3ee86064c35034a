"""The keys of a request that say what its containers run."""

from pathlib import Path

import pytest
from live import job, one

from hire.common.errors import InputError
from hire.scheduler.requests.commands import Command
from hire.scheduler.requests.compstore import load_compstore
from hire.scheduler.requests.parsing import parse_request, read_request

STORE = load_compstore()


def test_words_and_variables_stay_as_they_were_typed(tmp_path):
    (file := tmp_path / "job.yaml").write_bytes(
        b"\xef\xbb\xbfname: job\r\ncomposites:\r\n  x:\r\n    template: Server\r\n    implementations:\r\n"
        b"      server: {Command: [echo, 010, no, $HOME], ENV: {a: 1.0, A: , b: on}, Restart: On_Failure}\r\n"
    )
    expected = Command(("echo", "010", "no", "$HOME"), {"a": "1.0", "A": "", "b": "on"}, "on-failure")
    assert read_request(file, STORE).commands["x"].command == expected


def test_a_line_is_split_into_words():
    command = parse_request(job("job", """sh -c 'a | b > "$c"' x=1"""), STORE).commands["x"].command
    assert command.arguments == ("sh", "-c", 'a | b > "$c"', "x=1")


def test_the_folder_starts_at_the_submitters_and_is_kept_in_the_document():
    request = parse_request(job("job", ["work"]) | {"Folder": "sub"}, STORE).submitted_in(Path("/home/me"))
    assert request.folder == "/home/me/sub"
    assert parse_request(request.document, STORE).submitted_in(Path("/elsewhere")) == request


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (job("job", []), "command: should be a program and its arguments"),
        (job("job", ["echo", ["a"]]), r"command\[1\]: should be text"),
        (job("job", ["echo", "a\0"]), "NUL"),
        (job("job", "make > out"), "no shell reads a command"),
        (job("job", "echo $RANK"), "no shell reads a command"),
        (job("job", "echo 'a"), "no closing quotation"),
        (job("job", ["a"], env=["A=1"]), "env: should be a mapping"),
        (job("job", ["a"], env={"A=B": 1}), "a variable's name"),
        (job("job", ["a"], env={"HIRE_RANK": 1}), "HIRE sets this variable"),
        (job("job", ["a"], restart="on-fail"), "did you mean 'on-failure'"),
        (job("job", ["a"], containers=513), "at most 512"),
        (job("job", None, restart="always"), "restart: this key needs a command"),
        (job("job", None) | {"folder": "a"}, "folder: this key needs a composite with a command"),
        (one("job", "cache", {"server": {"command": ["a"]}}), "run its own program"),
    ],
)
def test_what_cannot_run_as_written_is_refused(document, message):
    with pytest.raises(InputError, match=message):
        parse_request(document, STORE)
