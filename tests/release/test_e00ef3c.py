"""What release e00ef3c wrote, ran and offered. Only the public surface may be used here: see README.md."""

import hashlib
import http.client
import importlib
import inspect
import json
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager
from importlib.metadata import entry_points
from pathlib import Path

import polars as pl
import pytest
import yaml
from live import HIRE, hire_json, one
from live import hire as run
from plugin import install_policy, unpacked_wheel

import hire

FROZEN = Path(__file__).with_name("e00ef3c")
INPUTS = FROZEN / "inputs"
COMPILED = Path(__file__).parents[1] / "examples/own-service-program"
SURFACE = yaml.safe_load((FROZEN / "surface.yaml").read_text())
BUILTIN = {"switch": "builtin", "net": "local"}
TIMINGS = {"wall_ms", "solver_ms", "round_ms", "cpu_s"}
WORDING = {"reason", "rejected", "notes", "shortage"}
# The keys under these are names from the input, or messages.
NAMED = {"composites", "switches", "usage", "hosts", "ports", "switch-types", "rejected", "skipped"}


def without(keys, value):
    if isinstance(value, dict):
        return {key: without(keys, inner) for key, inner in value.items() if key not in keys}
    return [without(keys, inner) for inner in value] if isinstance(value, list) else value


def key_paths(value, path=""):
    if isinstance(value, list):
        return {found for inner in value for found in key_paths(inner, f"{path}[]")}
    found = set()
    for key, inner in value.items() if isinstance(value, dict) else ():
        below = f"{path}.{'*' if path.rpartition('.')[2] in NAMED else key}"
        found |= {below, *key_paths(inner, below)}
    return found


def digests(result):
    """For each table: a hash of the release's exact columns, and a checksum of each column of floats."""
    tables = {}
    for name, columns in SURFACE["tables"].items():
        table = result.scan(name).select(column for column in columns if column not in TIMINGS).collect()
        if "reason" in columns:
            table = table.with_columns(pl.col("reason").is_null())
        floats = [column for column, kind in table.schema.items() if kind.is_float()]
        exact = table.with_columns(pl.col(column).is_null() for column in floats).rows()
        sums = (sum(n * (x or 0.0) for n, x in enumerate(table[column], 1)) for column in floats)
        tables[name] = [len(table), hashlib.sha256(json.dumps(exact).encode()).hexdigest()[:16], *sums]
    return tables


def contended(out, **options):
    config = hire.SimConfig(
        trace=INPUTS / "contended.csv", topology="fat-tree:4", preset="paper", duration="5m", **options
    )
    return hire.simulate(config, out=out), hire.load_result(out)


def places(status):
    return {
        f"{request['name']}/{name}": [composite[key] for key in ("implementation", "switches", "servers")]
        for request in status["requests"]
        for name, composite in request["composites"].items()
        if request["state"] == "placed"
    }


@contextmanager
def up(state, *flags):
    started = hire_json("up", "--detach", "--state", state, *flags)
    try:
        yield hire.connect(state), started
    finally:
        run("down", "--state", state)


def call(state, method, path, body=None):
    with closing(http.client.HTTPConnection("hire")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(str(state / "api.sock"))
        connection.request(method, path, body and json.dumps(body))
        response = connection.getresponse()
        return response.status, response.read().decode()


def parameters(function):
    """Each one's position, if it has one, and its default, if that is plain data."""
    found = {}
    for position, (name, each) in enumerate(inspect.signature(function).parameters.items()):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            found["*" if each.kind is each.VAR_POSITIONAL else "**"] = {}
        elif name != "self":
            found[name] = {} if each.kind is each.KEYWORD_ONLY else {"position": position}
            if each.default is not each.empty:
                plain = isinstance(each.default, str | int | float | None)
                found[name] |= {"default": each.default} if plain else {"optional": True}
    required = [name for name, facts in found.items() if "*" not in name and facts.keys() <= {"position"}]
    return {"parameters": found, "required": " ".join(required)}


def members(thing, names):
    """Fails if one is missing. A field of a class counts, though only its instances have it."""
    fields = {name for base in getattr(thing, "__mro__", ()) for name in inspect.get_annotations(base)}
    found = {name: None if name in fields else getattr(thing, name) for name in names}
    return {name: parameters(each) if inspect.isroutine(each) else {} for name, each in found.items()}


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Puts a folder on the path of this process and its children."""

    def add(folder):
        monkeypatch.setenv("PYTHONPATH", str(folder))
        monkeypatch.syspath_prepend(folder)

    yield add
    for name in ("first_fit", "tally", "tickets", "probe"):
        sys.modules.pop(name, None)


class TestFormats:
    def test_request_and_topology(self, held):
        plan = hire.plan([INPUTS / "request.yaml"], INPUTS / "topology.yaml", policy="hire")
        assert plan["requests"][0]["tenant"] == "retail"
        assert places(plan)["shop/cache"][:2] == ["netcache", ["left"]]
        assert plan["switches"]["top"]["capacity"]["sram_bytes"] == 12_000_000
        held("request", without(WORDING, plan))

    def test_compstore(self, held):
        plan = hire.plan(
            [INPUTS / "meter.json"], "triangle", compstore=INPUTS / "compstore.yaml", policy="hire"
        )
        implementation, switches, servers = places(plan)["flows/x"]
        assert (implementation, len(switches), len(servers)) == ("sketch", 2, 2)
        assert plan["switches"][switches[0]]["used"]["sram_bytes"] == 3_000_000
        held("compstore", without(WORDING, plan))

    def test_network_description(self, tmp_path):
        network = json.loads((FROZEN / "network.json").read_text())
        with ExitStack() as stack:
            for access in network["switches"].values():
                switch = stack.enter_context(
                    hire.bare_switch(COMPILED / "hire.json", COMPILED / "hire.p4info.txtpb")
                )
                access |= {"address": switch.address, "device-id": switch.device_id}
            del network["agent"]
            network["bindings"] = str(tmp_path / "published")
            (tmp_path / "network.json").write_text(json.dumps(network))
            cluster, _ = stack.enter_context(up(tmp_path / "s", "--attach", tmp_path / "network.json"))
            assert cluster.submit(one("locks", "coordinator", {"netchain": {"ft": 2}}), wait=120)["live"]
            served = json.loads(call(tmp_path / "s", "GET", "/v1/network")[1])
            binding = json.loads((tmp_path / "published/locks@x.json").read_text())
        assert sorted(binding["switches"]) == [[f"10.128.0.{n}", 18505] for n in (1, 2, 3)]
        assert binding.keys() >= json.loads((FROZEN / "bindings/chain@x.json").read_text()).keys()
        for kind, key in (("switches", "ports"), ("hosts", "ip"), ("hosts", "mac")):
            assert all(served[kind][name][key] == entry[key] for name, entry in network[kind].items())

    def test_journal_and_bindings(self, tmp_path, held):
        with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as database:
            database.executescript((FROZEN / "journal.sql").read_text())
        with up(tmp_path, "--topology", "triangle", "--switch", "builtin", "--net", "local") as (cluster, _):
            status = cluster.status(wait=120)
            assert [(request["name"], request["live"]) for request in status["requests"]] == [
                *((name, True) for name in ("replicas", "chain", "cache", "sums")),
                ("waits", False),
            ]
            assert status["switches"]["s3"]["state"] == "drained"
            first, second, third = places(status)["replicas/x"][2]
            assert first == second == third
            held("journal", {"places": places(status), "live_at": [r["live_at"] for r in status["requests"]]})
            for name in ("replicas", "chain", "cache"):
                with cluster.open(f"{name}/x", "h1", timeout=120) as client:
                    assert (client.add("n", 2), client.add("n", 3)) == (2, 5)

            # New switches get new secrets. With those, the release's binding leads to the same chain.
            published = Path(json.loads(call(tmp_path, "GET", "/v1/network")[1])["bindings"])
            today = json.loads((published / "chain@x.json").read_text())
            binding = json.loads((FROZEN / "bindings/chain@x.json").read_text())
            binding |= {key: today[key] for key in ("instance", "token")}
            (tmp_path / "old").mkdir()
            (tmp_path / "old/chain@x.json").write_text(json.dumps(binding))
            program = "import hire; print(hire.open_composite('chain/x', timeout=60).add('n'))"
            bindings = f"HIRE_BINDINGS={tmp_path / 'old'}"
            done = run(
                "exec", "h2", "--state", tmp_path, "--", "env", bindings, sys.executable, "-c", program
            )
            assert done.stdout.strip() == "6"

    @pytest.mark.parametrize("policy", ["hire-plus", "flow-time", "hire", "yarn"])
    def test_recording(self, policy, held):
        played = hire_json("replay", FROZEN / f"recordings/{policy}.jsonl")
        assert played["differences"] == []
        held(f"replay/{policy}", [played["rounds"], played["placements"], places(played)])
        held("keys/replay", key_paths(played))

    def test_result(self, tmp_path, held):
        result = hire.load_result(FROZEN / "result")
        assert (result.config.policy, result.config.mu, result.config.seed) == ("yarn", 0.5, 3)
        assert (
            result.summary["jobs"] == json.loads((FROZEN / "result/run.json").read_text())["summary"]["jobs"]
        )
        held("result", [result.hire_version, result.measured_from_ms, digests(result)])
        report = hire_json("report", FROZEN / "result", "--out", tmp_path / "report")
        (experiment,) = report["experiments"]
        assert (experiment["runs"], experiment["mu"], experiment["seeds"]) == (1, [0.5], [3])
        held("keys/report", key_paths(report))

    def test_grid_and_sweep_stamp(self, tmp_path, held):
        sweep = ["sweep", INPUTS / "grid.yaml", "--workers", 1, "--out", tmp_path]
        swept = hire_json(*sweep)
        held("keys/sweep", key_paths(swept))
        (done,) = swept["runs"]
        assert [done[key] for key in ("policy", "switches", "mu", "seed")] == ["yarn", "random2", 0.5, 3]
        folder = tmp_path / Path(done["directory"]).name
        held("grid", digests(hire.load_result(folder)))

        # A stamp names the code that made it, so the release's result is reused only under today's digests.
        today = json.loads((folder / "sweep.json").read_text())
        shutil.copytree(FROZEN / "result", folder, dirs_exist_ok=True)
        stamp = json.loads((folder / "sweep.json").read_text())
        stamp |= {key: today[key] for key in ("key", "code", "policy_code", "inputs")}
        (folder / "sweep.json").write_text(json.dumps(stamp))
        assert hire_json(*sweep)["reused"] == 1

    def test_workload_model(self, tmp_path, held):
        out = tmp_path / "drawn.csv"
        drawn = hire_json("workload", "generate", FROZEN / "model.yaml", "--jobs", 12, "--out", out)
        held("keys/workload-generate", key_paths(drawn))
        then, now = (pl.read_csv(path, comment_prefix="#") for path in (FROZEN / "generated.csv", out))
        assert now.select(then.columns).rows() == [pytest.approx(row) for row in then.rows()]

    @pytest.mark.parametrize("trace", ["generated.csv", "inputs/columns.csv"])
    def test_native_trace(self, trace, tmp_path, held):
        config = hire.SimConfig(
            trace=FROZEN / trace, topology="fat-tree:4", policy="yarn", mu=0, duration="1h"
        )
        summary = hire.simulate(config, out=tmp_path)
        counts = {key: summary[key] for key in ("jobs", "task_groups", "tasks", "synthetic", "job_states")}
        held(f"trace-{Path(trace).stem}", counts | digests(hire.load_result(tmp_path)))

    def test_profile(self, held):
        shown = hire_json("profile", "--from", FROZEN / "profile.yaml", "--predict", "cpu=0.45")
        assert shown["name"] == "sqlite"
        held("profile", without(WORDING, shown))
        held("keys/profile", key_paths(shown))


class TestPlugins:
    def planned(self, policy, *flags):
        return hire_json("plan", INPUTS / "request.yaml", "--policy", policy, *flags)

    def test_the_example_policy(self, site, tmp_path, held):
        site(unpacked_wheel(FROZEN / "own-policy", tmp_path))
        trace = ["--trace", INPUTS / "contended.csv", "--topology", "fat-tree:4", "--preset", "paper"]
        summary = hire_json("sim", "--policy", "first-fit", *trace, "--out", tmp_path / "out")
        assert summary["job_states"]["finished"] == 30
        held("keys/sim", key_paths(summary))
        held("first-fit", [digests(hire.load_result(tmp_path / "out")), places(self.planned("first-fit"))])

    def test_a_policy_with_every_optional_part(self, site, tmp_path, held):
        install_policy(tmp_path, "tally", (FROZEN / "tally.py").read_text())
        site(tmp_path)
        variants = {"plain": {}, "fair": {"fairness": 1}, "equal-terms": {"equal_terms": True}}
        runs = {
            name: contended(tmp_path / name, policy="tally", **more)[1] for name, more in variants.items()
        }
        tables = {name: digests(result) for name, result in runs.items()}
        assert tables["fair"] != tables["plain"] != tables["equal-terms"]
        assert runs["plain"].scan("rounds").collect()["solver_ms"].is_not_null().any()

        plan = self.planned("tally", "--explain")
        web = plan["requests"][0]["composites"]["web"]
        assert web["servers"] == ["h1"] * 4
        assert web["costs"][0]["terms"] == {"position": 0, "tasks": 4}
        held("tally", tables | {"plan": places(plan)})
        held("keys/plan", key_paths(plan))

        replicas = one("locks", "coordinator", {"server": {"containers": 3}})
        assert len(places(hire.plan([replicas], policy="tally"))["locks/x"][2]) == 3

    def test_the_example_service_and_its_manifest(self, site, tmp_path):
        example = FROZEN / "own-service"
        site(unpacked_wheel(example, tmp_path))
        # A manifest names the resident P4 that was compiled, which is free to change. The rest is frozen.
        program = shutil.copytree(COMPILED, tmp_path / "program")
        sources = json.loads((program / "manifest.json").read_text())["sources"]
        manifest = json.loads((FROZEN / "manifest.json").read_text()) | {"sources": sources}
        (program / "manifest.json").write_text(json.dumps(manifest))
        with hire.live_cluster(
            "single", compstore=example / "compstore.yaml", program=program, **BUILTIN
        ) as cluster:
            cluster.submit(example / "queue.yaml", wait=120)
            cluster.submit(one("plain", "sequencer", ["server"]), wait=120)
            # A retransmission would take a second ticket.
            patient = {"timeout": 120, "retry_after": 120}
            with cluster.open("queue/numbers", **patient) as numbers:
                assert numbers.implementation == "tickets"
                assert [numbers.take(), numbers.take(5), numbers.take()] == [10, 10, 20]
            with cluster.open("plain/x", **patient) as numbers:
                assert (numbers.implementation, numbers.take(), numbers.take()) == ("server", 1, 2)


class TestSurface:
    def test_python_names(self, held):
        found = {}
        for module, names in SURFACE["modules"].items():
            for name in names:
                thing = getattr(importlib.import_module(module), name)
                if inspect.isfunction(thing) or name in SURFACE["constructed"]:
                    found[f"{module}.{name}()"] = parameters(thing)
                if wanted := SURFACE["classes"].get(name):
                    found[f"{module}.{name}"] = members(thing, wanted)
        services, mininet, layers = (
            sys.modules[f"hire.{name}"] for name in ("services", "mininet", "layers")
        )
        found["Op"] = {each.name: each.value for each in services.Op}
        found["Status"] = {each.name: each.value for each in services.Status}
        found["Inc"] = {field.name for field in layers.Inc.fields_desc}
        found["mininet"] = {*mininet.switches, *mininet.controllers}
        found["SimConfig"] = hire.SimConfig().model_dump(mode="json")
        held("python", found)
        assert issubclass(hire.InputError, ValueError)
        assert issubclass(hire.NoAnswerError, hire.HireError)

    def test_what_a_policy_is_handed(self, site, tmp_path, held):
        source = """
from hire.policies import Decisions
seen = {}
class Policy:
    def round(self, cluster, pending, now):
        seen.update({"cluster": cluster, "topology": cluster.topology})
        seen.update({"profile": group.profile for job in pending for group in job.groups if group.profile})
        return Decisions(backoff_ms=1000)
"""
        install_policy(tmp_path, "probe", source)
        site(tmp_path)
        hire.plan([INPUTS / "request.yaml"], policy="probe")
        seen = sys.modules["probe"].seen
        held("handed", {name: members(seen[name], names) for name, names in SURFACE["handed"].items()})

    def test_policies_and_services(self):
        for kind in ("policies", "services"):
            assert entry_points(group=f"hire.{kind}").names >= set(SURFACE[kind])

    def test_commands_and_flags(self, held):
        # One interpreter runs the command many times, which spares its start-up.
        script = """
import contextlib, io, json, runpy, sys
program, helps = sys.argv[1], {}
for command in sys.argv[2:]:
    sys.argv = [program, *command.split()[1:], "--help"]
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
        runpy.run_path(program, run_name="__main__")
    helps[command] = out.getvalue()
print(json.dumps(helps))
"""
        helps = json.loads(
            subprocess.check_output([sys.executable, "-c", script, *HIRE, *SURFACE["commands"]])
        )
        flags = {
            name: set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", text, re.M)) for name, text in helps.items()
        }
        assert all("--help" in found for found in flags.values())
        held("flags", flags)

    def test_keys_of_the_other_commands(self, tmp_path, held):
        trace = INPUTS / "contended.csv"
        held("keys/doctor", key_paths(hire_json("doctor")))
        held("keys/workload-analyze", key_paths(hire_json("workload", "analyze", trace)))
        held(
            "keys/workload-fit", key_paths(hire_json("workload", "fit", trace, "--out", tmp_path / "m.yaml"))
        )
        demo = ["demo", "netchain", "--topology", "triangle", "--switch", "builtin", "--net", "local"]
        held("keys/demo", key_paths(hire_json(*demo)))

    def test_a_running_cluster(self, tmp_path, held):
        state, routes, commands = tmp_path, {}, {}

        def route(line, body=None):
            code, text = call(state, *line.split()[:2], body)
            routes[line] = {"status": code, "keys": key_paths(json.loads(text))}

        def command(*words):
            commands[words[0]] = key_paths(hire_json(*words, "--state", state))

        with up(state, "--topology", "triangle", "--switch", "builtin", "--net", "local") as (
            cluster,
            started,
        ):
            commands["up"] = key_paths(started)
            commands["controller.json"] = key_paths(json.loads((state / "controller.json").read_text()))
            command("submit", INPUTS / "request.yaml", "--wait", "120s")
            balancer = one("calls", "load-balancer", ["r2p2"])
            route("POST /v1/requests?check", balancer)
            route("POST /v1/requests?wait=120s", balancer)
            route("POST /v1/requests (again)", balancer)
            route("POST /v1/requests (taken)", one("calls", "cache", ["netcache"]))
            route("POST /v1/requests (bad)", one("bad", "no-such-template", ["server"]))
            with (
                cluster.open("shop/locks", "h1", timeout=120) as store,
                cluster.open("shop/sums", rank=0) as aggregator,
                cluster.open("calls/x", "h1") as calls,
                closing(cluster.testbed.transport("h1")) as transport,
            ):
                store.put("key", "value")
                things = {"store": store, "aggregator": aggregator, "balancer": calls, "transport": transport}
                things |= {"binding": store.binding, "testbed": cluster.testbed}
                held("live", {name: members(things[name], names) for name, names in SURFACE["live"].items()})
            for line in SURFACE["routes"]:
                route(line)
            code, text = call(state, "GET", "/metrics")
            assert code == 200
            samples = re.findall(r"^(\w+)(\{.*\})? ", text, re.M)
            metrics = {name: set() for name, _ in samples}
            for name, labels in samples:
                metrics[name].update(re.findall(r'(\w+)="', labels))
            held("metrics", metrics)

            with cluster.open("shop/locks", "h1", timeout=120) as store:
                store.put("key", "value")
            command("status")
            command("explain", "shop")
            command("dump", "shop/locks")
            command("reset", "shop/locks")
            command("cancel", "shop")
            command("drain", "s3")
            route("PUT /v1/switches/s2/drain")
            route("POST /v1/stop")
            command("down")
        held("routes", routes)
        held("keys/live-commands", commands)

    def test_a_server_task_and_its_line_protocol(self, tmp_path):
        # One key with its value and one client's last outcome, as a store of the release handed them over.
        data = json.loads((FROZEN / "task-data.json").read_text())
        binding = json.loads((FROZEN / "bindings/cache@x.json").read_text())
        orders = json.dumps({"binding": binding, "index": 0, "data": data})
        with up(tmp_path, "--topology", "single", "--switch", "builtin", "--net", "local"):
            task = [sys.executable, "-m", "hire.testbed.endhost"]
            command = [*HIRE, "exec", "h1", "--state", tmp_path, "--", *task]
            with subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            ) as process:
                print(orders, file=process.stdin, flush=True)
                assert process.stdout.readline() == "ready\n"
                saved = json.loads(process.communicate("\n", timeout=120)[0])
        assert process.returncode == 0
        assert {key: saved[key] for key in data} == data


class TestResults:
    @pytest.mark.parametrize(
        "policy", [p for p in SURFACE["policies"] if p not in ("hire-plus", "flow-time")]
    )
    def test_a_policy_decides_as_it_did(self, policy, tmp_path, held):
        """But for the project's own two, which are free to improve."""
        variants = {
            "homogeneous": {},
            "random2": {"switches": "random2"},
            "failures": {"failures": 300, "fault_time": "30s"},
            "slow": {"slow": 0.2, "fault_time": "30s"},
        }
        runs = {name: contended(tmp_path / name, policy=policy, **more) for name, more in variants.items()}
        assert runs["failures"][0]["lost_tasks"] > 0
        assert 0 < runs["random2"][0]["served_composites"] < 100
        held(f"results/{policy}", {name: digests(result) for name, (_, result) in runs.items()})

    def test_figures_and_column_types(self, tmp_path, held):
        summary, result = contended(tmp_path, policy="hire", switches="random2")
        assert result.scan("composites").collect()["given_up"].any(), "the trace must cause fallbacks"
        held("figures", without(TIMINGS | WORDING, summary))
        schemas = {name: result.scan(name).collect_schema() for name in SURFACE["tables"]}
        held(
            "columns",
            {name: {key: str(kind) for key, kind in each.items()} for name, each in schemas.items()},
        )
        held("keys/run", key_paths(json.loads((tmp_path / "run.json").read_text())))
