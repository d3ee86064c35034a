"""A persistent cluster, worked as an operator does."""

import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from live import EXAMPLES, HIRE, ROOT, SETUPS, SWITCHES, eventually, hire, hire_json, one, processes_with

import hire as package

SHOP = EXAMPLES / "requests/shop.yaml"
LOCAL = ("builtin", "local")


@contextmanager
def home():
    """Options that run a command in a folder of its own, which is also its temporary folder."""
    with tempfile.TemporaryDirectory() as folder:
        there = {"cwd": folder, "env": os.environ | {"TMPDIR": folder}}
        try:
            yield there
        finally:
            subprocess.run([*HIRE, "down"], capture_output=True, **there)
            eventually(lambda: not processes_with(f"TMPDIR={folder}"))
        assert not list(Path(folder).glob("hire-*"))


def up(there, setup=LOCAL, *more):
    return hire_json(
        "up", "--detach", "--topology", "triangle", "--switch", setup[0], "--net", setup[1], *more, **there
    )


def visit(there, host="h1"):
    return hire("exec", host, "--", sys.executable, EXAMPLES / "visit.py", **there).stdout


@pytest.mark.parametrize("setup", SETUPS)
def test_a_day_in_the_life_with_a_killed_controller(setup):
    with home() as there:
        endpoint = up(there, setup, "--record", "run.jsonl")
        (shop,) = hire_json("submit", SHOP, **there)["requests"]
        assert visit(there) == "hello, visitor 1, from netcache\n"
        assert "already running" in hire("up", status=1, **there).stderr

        os.kill(endpoint["pid"], signal.SIGKILL)
        eventually(lambda: not package.connect(endpoint["state"]).state.in_use)
        assert visit(there, "h6") == "hello, visitor 2, from netcache\n"
        assert "another topology" in hire("up", "--topology", "single", status=2, **there).stderr
        assert hire_json("up", "--detach", "--record", "run.jsonl", **there)["switch"] == setup[0]
        assert hire_json("submit", SHOP, **there)["requests"] == [shop]
        assert (
            sum(switch["entries_written"] for switch in hire_json("status", **there)["switches"].values())
            == 0
        )
        assert visit(there) == "hello, visitor 3, from netcache\n"

        hire("drain", shop["composites"]["cache"]["switches"][0], **there)
        assert visit(there) == "hello, visitor 4, from netcache\n"
        status = hire_json("status", **there)
        replayed = hire_json("replay", "run.jsonl", **there)
        assert (replayed["differences"], replayed["placements"] > 1) == ([], True)
        assert [s["used"] for s in replayed["switches"].values()] == [
            s["used"] for s in status["switches"].values()
        ]


@pytest.mark.parametrize("setup", SETUPS)
def test_after_everything_is_killed_the_next_up_reclaims_only_its_own(setup):
    with home() as there, home() as neighbour:
        up(there, setup)
        hire("submit", SHOP, **there)
        up(neighbour)
        untouched = set(processes_with(f"TMPDIR={neighbour['cwd']}"))
        for pid in processes_with(f"TMPDIR={there['cwd']}"):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        eventually(lambda: not processes_with(f"TMPDIR={there['cwd']}"))

        cluster = package.connect(up(there, setup)["state"])
        shop = eventually(lambda: (found := cluster.request("shop"))["live"] and found)
        assert [composite["state_lost"] for composite in shop["composites"].values()] == [False, True, True]
        assert visit(there) == "hello, visitor 1, from netcache\n"
        assert len(list(Path(there["cwd"]).glob("hire-*"))) == 1
        assert set(processes_with(f"TMPDIR={neighbour['cwd']}")) == untouched


@pytest.mark.parametrize("setup", SETUPS)
def test_a_killed_testbed_takes_its_switches_and_tasks_along(setup):
    with home() as there:
        endpoint = up(there, setup)
        hire("submit", SHOP, **there)
        os.kill(int(package.connect(endpoint["state"]).testbed.lock.read_text()), signal.SIGKILL)
        eventually(lambda: processes_with(f"TMPDIR={there['cwd']}") == [endpoint["pid"]])


def test_in_the_foreground_ctrl_c_takes_everything_down():
    command = [*HIRE, "up", "--topology", "single", "--switch", "builtin", "--net", "local"]
    with home() as there, subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **there) as running:
        assert running.stdout.readline().startswith("switch builtin, net local")
        assert "#token=" in running.stdout.readline()
        running.send_signal(signal.SIGINT)
        assert running.wait() == 0
        assert processes_with(f"TMPDIR={there['cwd']}") == []


SMALL = ["--topology", "single", "--switch", "builtin", "--net", "local"]


def leftovers(there):
    return processes_with(f"TMPDIR={there['cwd']}")


@pytest.mark.parametrize("switch", SWITCHES)
def test_a_journal_that_has_lost_its_end_stops_hire_up_and_no_old_value_is_served(switch):
    with home() as there:
        endpoint = up(there, (switch, "local"))
        cluster, log = package.connect(endpoint["state"]), Path(endpoint["state"], "journal.sqlite-wal")
        placed = cluster.submit(one("r", "coordinator", {"netchain": {"ft": 0}}))["composites"]["x"]
        with cluster.open("r/x", timeout=60) as client:
            assert client.add("n", 1) == 1
            length = log.stat().st_size
            cluster.drain(placed["switches"][0])
            assert cluster.request("r", wait=60)["live"]
            assert client.add("n", 1) == 2
            os.kill(endpoint["pid"], signal.SIGKILL)
            eventually(lambda: not cluster.state.in_use)
            os.truncate(log, length)
            assert "--trust-journal" in hire("up", "--detach", status=1, **there).stderr
            assert client.add("n", 1) == 3
            hire("up", "--detach", "--trust-journal", "--take-over", **there)
            assert cluster.request("r", wait=60)["composites"]["x"]["state_lost"]
            assert client.add("n", 10) == 10


def test_a_users_policy_may_print_raise_and_never_return():
    with home() as there:
        policy = Path(there["cwd"], "mine.py")
        policy.write_text((ROOT / "tests/support/faulty_policy.py").read_text() + "print('loaded')\n")
        cluster = package.connect(up(there, LOCAL, "--policy", policy, "--policy-timeout", "2s")["state"])
        chain = ("coordinator", {"netchain": {"ft": 0}})
        assert "ZeroDivisionError at mine.py" in cluster.submit(one("raises", *chain))["error"]
        assert "within 2 s" in cluster.submit(one("endless", *chain))["error"]
        assert cluster.submit(one("prints", *chain))["live"]
        cluster.cancel("endless")
        log = cluster.state.log.read_text()
        assert ("return 1 / 0" in log, log.count("deciding")) == (True, 50_000)


def test_a_report_that_nobody_reads_leaves_the_cluster_whole():
    reader, writer = os.pipe()
    os.close(reader)
    with home() as there, os.fdopen(writer) as closed_pipe:
        subprocess.run([*HIRE, "up", "--detach", *SMALL], stdout=closed_pipe, timeout=300, **there)
        assert package.connect(Path(there["cwd"], ".hire")).testbed.running


@pytest.mark.parametrize("fate", ["moved", "deleted"])
def test_hire_down_ends_everything_after_the_state_folder_is(fate):
    with home() as there:
        state = Path(hire_json("up", "--detach", *SMALL, **there)["state"])
        if fate == "moved":
            shutil.copytree(state, state.with_name("copy"), symlinks=True, ignore=lambda *_: ["api.sock"])
            assert "Nothing was running" in hire("down", "--state", "copy", **there).stdout
            state = state.rename(state.with_name("elsewhere"))
        else:
            shutil.rmtree(state)
        assert hire_json("down", "--state", state, **there)["stopped"]["testbed"]
        eventually(lambda: not leftovers(there))


def test_a_state_folder_that_cannot_be_written_is_bad_input():
    as_a_user = [] if os.geteuid() else ["setpriv", "--bounding-set=-dac_override"]
    command = [*as_a_user, *HIRE, "up", "--detach", *SMALL, "--state", "."]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o500)
        done = subprocess.run(command, capture_output=True, text=True, cwd=folder, timeout=300)
    assert (done.returncode, "cannot be written to" in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("sign", ["lock", "testbed/testbed.log", "controller.log"])
def test_ctrl_c_during_start_up_leaves_nothing(sign):
    with home() as there:
        command = [*HIRE, "up", "--detach", *SMALL]
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, **there
        ) as starting:
            eventually(Path(there["cwd"], ".hire", sign).exists)
            starting.send_signal(signal.SIGINT)
            assert b"Traceback" not in starting.communicate()[1]
        eventually(lambda: not leftovers(there))


def test_connect_finds_the_state_folder_as_the_commands_do(monkeypatch, tmp_path):
    monkeypatch.setenv("HIRE_STATE", str(tmp_path))
    assert package.connect().state.folder == tmp_path
    assert package.connect(".hire").state.folder == Path(".hire").absolute()
    monkeypatch.delenv("HIRE_STATE")
    assert package.connect().state.folder == Path(".hire").absolute()


@pytest.mark.mininet
def test_mininets_prompt_reaches_the_hosts():
    with home() as there:
        typed = "h1 ping -c1 h6\nlink s1 h1 down\nh1 ping -c1 -W1 h6\nnodes\nexit\n"
        done = hire("up", "--prompt", "--topology", "triangle", "--switch", "builtin", input=typed, **there)
        assert [", 0% packet loss" in done.stderr, "100% packet loss" in done.stderr] == [True, True]
        assert "h1 h2 h3 h4 h5 h6 s1 s2 s3" in done.stderr


@pytest.mark.mininet
def test_under_sudo_everything_belongs_to_the_caller():
    with home() as there:
        there["env"] |= {"SUDO_UID": "65534", "SUDO_GID": "65534"}
        up(there, ("builtin", "mininet"))
        hire("submit", SHOP, **there)
        paths = list(Path(there["cwd"]).rglob("*"))
        assert {"api.sock", "agent.sock", "s1.sock", "journal.sqlite", "shop@cache.json"} < {
            path.name for path in paths
        }
        assert [path.name for path in paths if path.stat().st_uid != 65534] == []


READ_BACK = """
import json, sys
import p4runtime_sh.shell as shell
shell.setup(device_id=int(sys.argv[2]), grpc_addr=sys.argv[1], election_id=(0, 1), verbose=False)
number, rows = lambda raw: int.from_bytes(raw, "big"), []
for name, table in shell.context.get_tables():
    for entry in shell.TableEntry(name).read():
        message, match = entry.msg(), []
        for field in message.match:
            prefix = [number(field.lpm.value), field.lpm.prefix_len]
            match += prefix if field.HasField("lpm") else [number(field.exact.value)]
        action = message.action.action
        called = shell.context.get_name_from_id(action.action_id).rpartition(".")[2]
        rows.append([table.preamble.alias, match, called, [number(p.value) for p in action.params]])
for group in shell.MulticastGroupEntry(0).read():
    copies = sorted((copy.egress_port, copy.instance) for copy in group.replicas)
    rows.append(["multicast group", [group.group_id], "replicas", [n for copy in copies for n in copy]])
print(json.dumps(rows))
shell.teardown()
"""


@pytest.mark.shell
@pytest.mark.parametrize("switch", SWITCHES)
def test_p4runtime_shell_reads_back_exactly_what_was_meant_and_unseats_nobody(switch):
    with home() as there:
        cluster = package.connect(up(there, (switch, "local"))["state"])
        hire("submit", SHOP, EXAMPLES / "requests/training.yaml", **there)
        tables = set()
        for name, access in cluster.call("GET", "/v1/network")["switches"].items():
            command = [
                os.environ["HIRE_SHELL_PYTHON"],
                "-c",
                READ_BACK,
                access["address"],
                str(access["device-id"]),
            ]
            read = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
            meant = [
                [e["table"], e["match"], e["action"], [] if e["table"] == "shares" else e["arguments"]]
                for e in cluster.entries(name)["desired"]
                if e["table"] not in ("digest", "clone session")
            ]
            assert sorted(read) == sorted(meant)
            tables |= {row[0] for row in read}
        assert {"admission", "multicast group", "pages", "routes"} < tables
        typed = 'print("routes:", len(list(table_entry["routes"].read())))\nexit\n'
        assert "routes: 8" in hire("shell", "s1", input=typed, **there).stdout
        cluster.cancel("training")
        assert cluster.state.log.read_text() == ""


@pytest.fixture(scope="module")
def running():
    with home() as there:
        endpoint = up(there)
        hire("submit", SHOP, **there)
        yield there, endpoint


class TestApi:
    def call(self, endpoint, path, body=None, token=None, method=None):
        headers = {"Authorization": f"Bearer {token or endpoint['token']}"}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(
                urllib.request.Request(endpoint["url"] + path, body, headers, method=method)
            ) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.status, error.read().decode()

    def test_only_the_owner_or_the_tokens_holder_gets_in(self, running):
        _, endpoint = running
        assert stat.S_IMODE(Path(endpoint["socket"]).stat().st_mode) == 0o600
        assert endpoint["url"].startswith("http://127.0.0.1:")
        for path, method in (
            ("/v1/status", "GET"),
            ("/metrics", "GET"),
            ("/v1/stop", "POST"),
            ("/v1/requests/shop", "DELETE"),
        ):
            assert self.call(endpoint, path, token="guess", method=method)[0] == 401
        assert self.call(endpoint, "/v1/requests/shop")[0] == 200

    def test_the_pages_token_only_watches(self, running):
        _, endpoint = running
        token = endpoint["page"].partition("#token=")[2]
        assert token == endpoint["read_token"] != endpoint["token"]
        for path in ("/v1/view", "/v1/timeline", "/v1/status", "/v1/requests/shop/explanation", "/metrics"):
            assert self.call(endpoint, path, token=token)[0] == 200
        for method, path in (
            ("POST", "/v1/requests"),
            ("POST", "/v1/stop"),
            ("DELETE", "/v1/requests/shop"),
            ("PUT", "/v1/switches/s1/drain"),
            ("GET", "/v1/switches/s1/entries"),
            ("GET", "/v1/requests/shop/logs"),
            ("GET", "/v1/requests/shop/composites/locks/state"),
            ("DELETE", "/v1/requests/shop/composites/locks/state"),
        ):
            assert self.call(endpoint, path, token=token, method=method)[0] == 403
            # `shop` has no command, which is bad input.
            with_logs = self.call(endpoint, path, token=endpoint["logs_token"], method=method)[0]
            assert with_logs == (400 if path.endswith("/logs") else 403)

    @pytest.mark.parametrize(
        ("body", "code", "words"),
        [
            (b"{", 400, "not JSON"),
            (b"[" * 100_000, 400, "nested more than 16"),
            (b"[" * 20 + b"]" * 20, 400, "nested more than 16"),
            (b" " * 300_000, 413, "256000"),
            (json.dumps(one("shop", "cache", None)).encode(), 409, "already named"),
            (json.dumps(one("<script>'\"; $(reboot)", "cache", None)).encode(), 400, "is not a name"),
            (json.dumps(one("../up", "cache", None)).encode(), 400, "is not a name"),
            (
                json.dumps(
                    {"name": "a", "composites": {f"c{i}": {"template": "server"} for i in range(257)}}
                ).encode(),
                400,
                "256",
            ),
        ],
        ids=lambda value: value if isinstance(value, str) else "",
    )
    def test_a_bad_request_is_refused_and_changes_nothing(self, running, body, code, words):
        _, endpoint = running
        status, reply = self.call(endpoint, "/v1/requests", body)
        assert (status, words in json.loads(reply)["error"]) == (code, True), reply
        assert [r["name"] for r in json.loads(self.call(endpoint, "/v1/status")[1])["requests"]] == ["shop"]

    def test_one_bad_file_keeps_all_from_being_submitted(self, running, tmp_path):
        there, _ = running
        (tmp_path / "bad.yaml").write_text(SHOP.read_text().replace("8MB", "-8MB"))
        done = hire("submit", EXAMPLES / "requests/training.yaml", tmp_path / "bad.yaml", status=2, **there)
        assert "bad.yaml:12: composites.cache.implementations.netcache.sram" in done.stderr
        assert "did you mean 'shop'" in hire("cancel", "shop", "shob", status=2, **there).stderr
        assert [request["name"] for request in hire_json("status", **there)["requests"]] == ["shop"]

    def test_exec_passes_arguments_input_and_status_through_untouched(self, running):
        there, _ = running
        script = "import sys; print(sys.argv[1], input()); sys.exit(7)"
        done = hire(
            "exec", "h2", "--", sys.executable, "-c", script, "$(id); 'x'", input="typed\n", status=7, **there
        )
        assert done.stdout == "$(id); 'x' typed\n"
        assert "did you mean" in hire("exec", "h22", "--", "true", status=2, **there).stderr

    def test_status_explain_dump_and_metrics_show_real_use(self, running):
        there, endpoint = running
        visit(there)
        assert "Records used" in hire("status", **there).stdout
        assert "cache: netcache on" in hire("explain", "shop", **there).stdout
        assert hire("dump", "shop/locks", **there).stdout.count("setup") == 3
        samples = dict(
            line.rsplit(" ", 1) for line in self.call(endpoint, "/metrics")[1].splitlines() if line[0] != "#"
        )
        assert samples['hire_requests{state="placed"}'] == "1.0"
        assert (
            samples['hire_instance_records{composite="locks",request="shop",service="netchain",switch="s1"}']
            == "1.0"
        )
