import random

import pytest
from p4_bench import Compiled

from hire.testbed.switches.builtin.device import Device
from hire.testbed.switches.builtin.goals import coverage
from hire.testbed.switches.builtin.hooks import Hooks
from hire.testbed.switches.builtin.narration import narrate
from hire.testbed.switches.builtin.recording import MAX_EVENTS, Recorder


def device(name, recorder=None):
    return Device(Compiled(name).config(), lambda message: None, Hooks(lambda level, text: None, recorder))


@pytest.mark.parametrize("name", ["arithmetic", "matching", "parsing", "redirecting", "hire"])
def test_recording_changes_no_frame_and_every_trace_accounts_for_its_frames(name):
    rng, recorder = random.Random(1), Recorder()
    plain, recorded = device(name), device(name, recorder)
    for _ in range(60):
        frame = bytes([rng.randrange(0, 256, 2 if name == "redirecting" else 1)]) + rng.randbytes(
            rng.randrange(40)
        )
        sent = plain.process(1, frame)
        assert recorded.process(1, frame) == sent
        trace = narrate(recorder.recent[-1], "s", None)
        assert (trace.states[0], trace.text.count("sent out of port")) == ("start", len(sent))
    [reached] = [coverage(*each).reached for each in recorder.reached.items()]
    assert any(reached.values())


def test_the_trace_of_a_packet_that_loops_for_ever_is_cut_short():
    recorder = Recorder()
    device("redirecting", recorder).process(1, bytes([0x21, 2, 0, 0, 0]))
    assert len(recorder.recent[0].events) < MAX_EVENTS + 100
    assert narrate(recorder.recent[0], "s", None).text.endswith("more passes are left out")
