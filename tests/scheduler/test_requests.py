import pytest
from live import EXAMPLES, one

import hire
from hire.common.errors import InputError
from hire.scheduler.requests.compstore import load_compstore
from hire.scheduler.requests.parsing import parse_request, read_request

STORE = load_compstore()
SHOP = (EXAMPLES / "requests/shop.yaml").read_text()
MB = 10**6


def resolved(template, implementations, **more):
    composite = parse_request(one("r", template, implementations, **more), STORE).composites["x"]
    return composite.implementations[next(iter(implementations))]


@pytest.mark.parametrize(
    ("template", "implementations", "switches", "demand", "servers"),
    [
        ("cache", {"netcache": {}, "server": {"containers": 5}}, 1, (0, 6 * MB, 0), 3),
        ("cache", {"netcache": {"tp": "3BQPS"}}, 2, (6, 9_750_000, 675), 1),
        ("cache", {"netcache": {"tp": "1BQPS", "sram": "1MB", "rmt-stages": 2}}, 1, (2, MB, 450), 1),
        ("coordinator", {"netchain": {"ft": 0}}, 1, (0, 6 * MB, 0), 0),
        ("coordinator", {"netchain": {"tp": "50MQPS", "ft": 2}}, 3, (1, 6_125_000, 25), 0),
        ("aggregator", {"daiet": {}}, 1, (1, 10 * MB, 1000), 1),
        ("load-balancer", {"r2p2": {"bound": 3}, "server": {"containers": 20}}, 3, (1, 1000, 0), 20),
    ],
)
def test_parameters_become_demand_by_the_documented_rule(
    template, implementations, switches, demand, servers
):
    got = resolved(template, implementations)
    assert (got.switches.count, got.switches.demand) == (switches, demand)
    assert (got.servers.count if got.servers else 0) == servers


def test_a_tree_grows_with_its_workers():
    assert [resolved("aggregator", {"sharp": {}}, workers=n).switches.count for n in (32, 33, 100)] == [
        1,
        3,
        7,
    ]
    assert read_request(EXAMPLES / "requests/training.yaml", STORE).composites["gradients"].workers == 4


def test_an_aggregator_on_servers_takes_an_algorithm():
    asked = [{}, {"algorithm": "Ring"}, {"algorithm": "parameter_servers"}]
    got = [resolved("aggregator", {"server": keys, "sharp": {}}).parameters for keys in asked]
    assert got == [{}, {"ring": 1}, {"ring": 0}]
    with pytest.raises(InputError, match="unknown value 'rign'; did you mean 'ring'"):
        resolved("aggregator", {"server": {"algorithm": "rign"}})
    with pytest.raises(InputError, match="unknown key 'algorithm'"):
        resolved("cache", {"server": {"algorithm": "ring"}})


def test_the_nine_services_have_their_published_shared_stages():
    assert {name: service.shared[0] for name, service in STORE.services.items()} == {
        "sharp": 0, "daiet": 18, "incbricks": 0, "netcache": 8, "distcache": 8,
        "netchain": 8, "harmonia": 3, "hovercraft": 18, "r2p2": 0,
    }  # fmt: skip


def test_python_and_files_say_the_same_in_any_letter_case(tmp_path):
    locks = {"NetChain": {"P4V": 14, "tp": "50MQPS", "ft": 2, "locality": "ToR"}, "server": {"cpu": 16}}
    written = hire.request("r", {"x": hire.composite(template="Coordinator", implementations=locks)})
    (tmp_path / "r.json").write_text(
        '{"Name": "r", "composites": {"x": {"template": "coordinator", "implementations":'
        ' {"server": {"cpu": "16.0"}, "netchain": {"p4v": [14], "tp": 5e7, "ft": 2, "locality": "tor"}}}}}'
    )
    assert parse_request(written, STORE) == read_request(tmp_path / "r.json", STORE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "netcache:",
            "netcach:",
            r":12: composites.cache.implementations.netcach: .*did you mean 'netcache'",
        ),
        ("netcache:", "sharp:", "does not implement the template cache"),
        (
            "sram: 8MB",
            "sram: -8MB",
            r":12: composites.cache.implementations.netcache.sram: '-8MB' is negative",
        ),
        ("sram: 8MB", "srma: 8MB", "did you mean 'sram'"),
        ("sram: 8MB", "ft: 1", "not a chain"),
        ("ft: 2", "ft: 2, switches: 2", "ft 2 needs at least 3 switches"),
        ("locality: tor", "locality: top", "did you mean 'tor'"),
        ("ft: 2", "p4v: 15", "14 or 16"),
        (
            "[web, locks]",
            "[web, lock]",
            r":21: connections\[1\]: unknown composite 'lock'; did you mean 'locks'",
        ),
        ("template: cache", "template: cash", "did you mean 'cache'"),
        ("containers: 4", "containers: 0", "containers"),
        ("containers: 4", "containers: 99999999", "10000"),
        ("name: shop", "name: '<b>; rm -rf $HOME'", "is not a name"),
        ("name: shop", "name: " + "字" * 22, "63 bytes"),
        ("name: shop", "", "name: this key is required"),
        ("tenant: retail", "priority: urgent", "choose from high, low"),
        ("tenant: retail", "duration: soon", "not a time"),
    ],
)
def test_a_bad_request_gets_its_place_and_cause(tmp_path, old, new, message):
    (tmp_path / "r.yaml").write_text(SHOP.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_request(tmp_path / "r.yaml", STORE)


def test_a_users_compstore_adds_to_ours(tmp_path):
    (tmp_path / "store.yaml").write_text(
        "templates: {Filter: {implementations: [bloom]}}\n"
        "services: {Bloom: {rmt-stages: 2(shareable) + 1, sram: 1MB (shared) + 100kB, servers-kept: 0%}}\n"
        "switch-types: {default: {rmt-stages: 5}}\n"
    )
    requests = [one(name, "filter", {"bloom": {}}) for name in "abcd"]
    report = hire.plan(requests, "single", compstore=tmp_path / "store.yaml")
    assert [request["state"] for request in report["requests"]] == ["placed"] * 3 + ["pending"]
    switch = report["switches"]["s1"]
    assert switch["used"] == {"stages": 5, "sram_bytes": 1_300_000, "recirculation": 0}
    assert switch["sram_charged_bytes"] == 1_750_000
