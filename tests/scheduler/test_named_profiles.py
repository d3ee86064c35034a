"""A composite's `profile`."""

import json

import pytest
from programs import BULLY, GENTLE, VICTIM, saved
from tiny import STORE

import hire
from hire.common.errors import InputError
from hire.scheduler.profiles.profile import Profile, builtin_profiles
from hire.scheduler.requests.parsing import parse_request, read_request


def asking(name, profile, containers=1):
    servers = {"server": {"containers": containers, "cpu": 24}}
    return {"name": name, "composites": {"app": hire.composite("server", servers, profile=profile)}}


def profile_of(request):
    return request.composites["app"].implementations["server"].servers.profile


def test_a_file_is_found_beside_the_request_and_stays_with_it(tmp_path):
    file = saved(VICTIM, tmp_path)
    (tmp_path / "r.yaml").write_text(
        "name: r\nComposites:\n  app: {template: server, Profile: victim.json}\n"
    )
    request = read_request(tmp_path / "r.yaml", STORE)
    file.unlink()
    assert profile_of(request) == VICTIM
    assert parse_request(json.loads(json.dumps(request.document)), STORE) == request


def test_a_built_in_profile_is_named_in_any_case():
    name, profile = next(iter(builtin_profiles().items()))
    assert profile_of(parse_request(asking("r", name.upper()), STORE)) is profile


def test_a_request_that_was_sent_cannot_name_a_file(tmp_path):
    with pytest.raises(InputError, match=r"composites\.app\.profile: a file cannot be named here"):
        parse_request(asking("r", str(saved(VICTIM, tmp_path))), STORE)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("nothing", "unknown profile"),
        ("gone.yaml", "gone.yaml: No such file"),
        ("~nobody-at-all/p.yaml", "No such file"),
        ("limits.json", "--pressure"),
        ("[a, b]", "unknown profile"),
    ],
)
def test_a_bad_profile_names_its_line_and_cause(tmp_path, given, cause):
    saved(Profile(name="limits"), tmp_path)
    (tmp_path / "r.yaml").write_text(
        f"name: r\ncomposites:\n  app:\n    template: server\n    profile: {given}\n"
    )
    with pytest.raises(InputError, match=rf"r\.yaml:5: composites\.app\.profile: .*{cause}"):
        read_request(tmp_path / "r.yaml", STORE)


def test_a_plan_keeps_a_bully_from_an_earlier_request(tmp_path):
    sizes = {VICTIM.name: 1, GENTLE.name: 2, BULLY.name: 2}
    requests = [asking(p.name, saved(p, tmp_path), sizes[p.name]) for p in (VICTIM, GENTLE, BULLY)]
    plan = hire.plan(requests, "leaf-spine:1,1,2")
    victim, _, bully = (set(request["composites"]["app"]["servers"]) for request in plan["requests"])
    assert victim.isdisjoint(bully)
