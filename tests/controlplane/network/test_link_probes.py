"""What rounds of probes conclude, over a network that the test plays."""

import random
from pathlib import Path
from types import SimpleNamespace

import pytest

from hire.controlplane.network.description import Network
from hire.controlplane.network.link_probes import ONE_WAY_ROUNDS, LinkProbes, largest_component
from hire.controlplane.network.suspicion import DOUBT, SILENT_GAPS, Suspicion
from hire.p4src.program import SIZES
from hire.scheduler.requests.compstore import load_compstore
from hire.testbed.network.blueprint import describe

TOPOLOGY = load_compstore().topology("leaf-spine:2,3,1")
NETWORK = Network(describe(TOPOLOGY, Path("/nowhere")), TOPOLOGY)
ALL = range(len(TOPOLOGY.switches))
LINK = TOPOLOGY.links[0]


def first_verdict(lost, rounds=1000, weight=1.0):
    """The round in which anything is first called failed, and the switches and links that are."""
    probes = LinkProbes(NETWORK)
    for done in range(rounds):
        for a, port, frame in probes.next_round(ALL, ALL, weight):
            if port == SIZES["CPU_PORT"]:
                b, frame = a, frame[2:]
            else:
                b = next(b for b in TOPOLOGY.neighbours[a] if NETWORK.port_to_switch(a, b) == port)
            if not lost(a, b):
                probes.heard(b, frame)
        stalled = {switch for switch in ALL if probes.switches[switch].failed}
        if stalled or probes.broken(ALL):
            return done, stalled, set(probes.broken(ALL))
    return None


def test_a_cut_link_is_found_and_blames_no_switch():
    assert first_verdict(lambda *ends: set(ends) == set(LINK)) == (SILENT_GAPS, set(), {LINK})


def test_a_stalled_switch_is_found_and_blames_no_link():
    assert first_verdict(lambda *ends: LINK[0] in ends) == (SILENT_GAPS, {LINK[0]}, set())


def test_a_link_that_carries_one_way_only_is_broken_much_later():
    rounds, stalled, broken = first_verdict(lambda *ends: ends == LINK)
    assert (rounds > ONE_WAY_ROUNDS, stalled, broken) == (True, set(), {LINK})


@pytest.mark.parametrize(("forwards", "backwards"), [(0.85, 0), (0.5, 0.5)])
def test_heavy_loss_is_no_break(forwards, backwards):
    draw, chances = random.Random(0), {LINK: forwards, LINK[::-1]: backwards}
    assert first_verdict(lambda *ends: draw.random() < chances.get(ends, 0)) is None


def test_silence_everywhere_and_late_rounds_count_for_less():
    assert first_verdict(lambda *_: True)[0] == SILENT_GAPS / DOUBT
    assert first_verdict(lambda a, b: a != b)[0] == SILENT_GAPS / DOUBT
    assert first_verdict(lambda *ends: LINK[0] in ends, weight=0.5)[0] == 2 * SILENT_GAPS


def test_patience_grows_with_gaps_and_false_alarms_and_shrinks_again():
    suspicion = Suspicion()

    def usual_gap_after(silent, heard):
        for outcome in [False] * silent + [True] * heard:
            suspicion.observe(outcome, 1)
        return suspicion.usual_gap

    assert [usual_gap_after(2, 1), usual_gap_after(1000, 1), usual_gap_after(0, 200)] == [3, 6, 1]


@pytest.mark.parametrize(
    ("connected", "whole", "usable"),
    [
        ({0, 1, 2}, [(0, 2), (1, 2)], {0, 1, 2}),
        ({0, 1, 2}, [(1, 2)], {1, 2}),
        ({1, 2}, [], {1}),
        (set(), [], set()),
    ],
)
def test_the_part_with_the_most_servers_is_usable(connected, whole, usable):
    topology = load_compstore().topology("triangle")
    broken = [link for link in topology.links if tuple(sorted(link)) not in whole]
    assert largest_component(SimpleNamespace(topology=topology), connected, broken) == usable
