import pickle

import numpy as np
import pytest

from hire.common.errors import InputError
from hire.scheduler.profiles.profile import SHARED, Profile, builtin_profiles, load_profile

WRITTEN = """
name: web
Latency_Critical: true
interference:
  exerts: {cpu: 1, disk: 0.25}
  curve: {cache: {gain: 2, knee: 0.5}, disk: {gain: 4, power: 2}}
  observations: [[0, 1, 0, 0.5, 0, 3.9]]
"""


@pytest.fixture
def web(tmp_path):
    (tmp_path / "web.yaml").write_text(WRITTEN)
    return load_profile(str(tmp_path / "web.yaml"))


def test_a_curve_adds_its_terms_and_goes_on_at_its_mean_slope(web):
    pressures = [[0, 0.5, 0, 0, 0], [0, 0.75, 0, 0.5, 0], [0, 0, 0, 1, 0], [0, 2, 0, 0, 0], [1, 0, 1, 0, 1]]
    assert web.slowdown(pressures) == pytest.approx([1, 3, 3, 5, 1])
    assert (web.latency_critical, web.exerts.tolist()) == (True, [1, 0, 0, 0.25, 0])
    assert [part.tolist() for part in web.observations] == [[[0, 1, 0, 0.5, 0]], [3.9]]


@pytest.mark.parametrize("name", builtin_profiles())
def test_more_pressure_never_helps_a_built_in_profile(name):
    profile = load_profile(name.upper())
    low, more = np.random.default_rng(0).uniform(0, 1, (2, 500, len(SHARED))) ** 2
    assert profile.slowdown(np.zeros((3, len(SHARED)))).tolist() == [1, 1, 1]
    assert (profile.slowdown(low + more) >= profile.slowdown(low)).all()
    assert profile.slowdown(low).min() >= 1 < profile.slowdown(low).max()
    assert Profile.model_validate(profile.model_dump(mode="json")) == profile
    assert pickle.loads(pickle.dumps(profile)) == profile


def test_a_profile_with_no_interference_section_is_inert():
    bare = Profile(name="bare")
    assert (bare.interferes, bare.exerts.any(), len(bare.observations[0])) == (False, False, 0)
    assert bare.slowdown(np.ones((2, len(SHARED)))).tolist() == [1, 1]


def test_a_misspelt_name_gets_the_nearest():
    with pytest.raises(InputError, match="did you mean 'redis'"):
        load_profile("reddis")


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("gain: 2", "gain: nan", r"web.yaml:6: interference.curve.cache.gain"),
        ("disk: 0.25", "disk: 25", r"web.yaml:5: interference.exerts.disk"),
        ("  curve:", "  # curve:", "either 'curve' or 'learned'"),
        ("name: web", "name: web\nversion: 2", "version"),
    ],
)
def test_a_fault_is_placed(tmp_path, right, wrong, message):
    (tmp_path / "web.yaml").write_text(WRITTEN.replace(right, wrong))
    with pytest.raises(InputError, match=message):
        load_profile(tmp_path / "web.yaml")
