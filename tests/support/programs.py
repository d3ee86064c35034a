"""Made-up profiles whose slowdowns are easy to work out."""

from hire.scheduler.profiles.profile import SHARED, Profile


def program(name, exerts, gains, latency_critical=False, measured=None):
    """Slower by `gains[resource]` for each unit of pressure. `measured` are the gains in its observations."""
    measured = gains if measured is None else measured
    observations = [
        [level * (resource == pressed) for resource in SHARED] + [1 + level * measured.get(pressed, 0)]
        for pressed in SHARED
        for level in (0.25, 0.5, 1)
    ]
    curve = {resource: {"gain": gain} for resource, gain in gains.items()}
    interference = {"exerts": exerts, "curve": curve, "observations": observations}
    return Profile.model_validate(
        {"name": name, "latency-critical": latency_critical, "interference": interference}
    )


VICTIM = program("victim", {}, {"disk": 2}, latency_critical=True)
BULLY = program("bully", {"disk": 1}, {})
GENTLE = program("gentle", {"network": 1}, {})


def saved(profile, folder):
    path = folder / f"{profile.name}.json"
    path.write_text(profile.model_dump_json())
    return path
