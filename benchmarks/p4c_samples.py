"""p4c's own v1model packet tests (.stf), played through `hire.bare_switch` on both switches.

python benchmarks/p4c_samples.py P4C/testdata CACHE    compiles into CACHE what is not there yet
"""

import argparse
import contextlib
import io
import json
import re
import subprocess
from collections import Counter, defaultdict
from pathlib import Path

import hire

DIGIT_BITS = {"x": 4, "o": 3, "b": 1}


def samples(testdata):
    for script in sorted(testdata.glob("p4_1[46]_samples/**/*.stf")):
        source = script.with_suffix(".p4")
        text = source.read_text() if source.exists() else "psa.p4"
        for_bmv2 = "bmv2" in source.name or "p4_14" in str(source.relative_to(testdata))
        if "v1model" in text or (for_bmv2 and not re.search(r"p[sn]a\.p4", text)):
            yield source.relative_to(testdata)


def compiled(testdata, source, cache, may_compile):
    """The two files, or why there are none."""
    stem = str(source.with_suffix("")).replace("/", "@")
    program, p4info, log = (cache / f"{stem}.{ending}" for ending in ("json", "txtpb", "log"))
    if not log.exists():
        if not may_compile:
            return "not compiled yet"
        language = "p4-14" if source.parts[0].startswith("p4_14") else "p4-16"
        command = ["p4c-bm2-ss", "--std", language, "-o", program, "--p4runtime-files", p4info, source]
        log.write_bytes(subprocess.run(command, cwd=testdata, capture_output=True).stderr)
    return (program, p4info) if program.exists() and p4info.exists() else "does not compile"


def pairs(text):
    return dict(re.findall(r"([^\s,:]+)\s*:\s*([^\s,]+)", text))


def key_value(key, given):
    """A script may name a field by its end, and write `*` for a digit that does not matter."""
    name = (key.get("name") or ".".join(key["target"])).replace("$valid$", "valid")
    names = {re.sub(r"\$(\d+)", r"[\1]", each).replace("$valid$", "valid"): each for each in given}
    found = [
        each for short, each in names.items() if re.search(rf"(^|\.){re.escape(short)}(\.valid)?$", name)
    ]
    if not found:
        return 0 if key["match_type"] in ("exact", "valid") else None
    text = given[max(found, key=len)]
    if key["match_type"] not in ("ternary", "lpm") or "/" in text or text[1:2] not in DIGIT_BITS:
        return text
    bits, digits = DIGIT_BITS[text[1]], text[2:]
    value = int(text.replace("*", "0"), 0)
    if key["match_type"] == "lpm":
        return value, bits * (len(digits) - digits.count("*"))
    return value, int("".join(("0" if digit == "*" else "1") * bits for digit in digits), 2)


def add(switch, tables, line):
    name, priority, keys, action, params = re.match(
        r"(\S+)\s+(\d+\s)?(.*?)([^\s(]+)\s*\((.*)\)", line
    ).groups()
    table = min((table for table in tables if table["name"].endswith(name)), key=lambda t: len(t["name"]))
    match = [key_value(key, pairs(keys)) for key in table["key"]]
    overlapping = any(key["match_type"] in ("ternary", "range", "optional") for key in table["key"])
    switch.insert(table["name"], match, action, pairs(params), (int(priority or 0) + 1) * overlapping)


def play(files, script, kind):
    """The patterns that the script expects, and the frames that came, both by port."""
    tables = [table for each in json.loads(files[0].read_text())["pipelines"] for table in each["tables"]]
    expected, sent, nodes, groups = defaultdict(list), defaultdict(list), [], defaultdict(list)
    with hire.bare_switch(*files, kind, cpu_port=None) as switch:
        for line in script.read_text().splitlines():
            command, *words = line.partition("#")[0].split() or [""]
            match command.lower():
                case "add":
                    add(switch, tables, " ".join(words))
                case "setdefault":
                    action, params = re.match(r"([^\s(]+)\s*\((.*)\)", " ".join(words[1:])).groups()
                    switch.set_default(words[0], action, pairs(params))
                case "mirroring_add":
                    switch.write(hire.CloneSession(int(words[0], 0), [int(words[1], 0)]))
                case "mc_node_create":
                    nodes.append([(int(port, 0), int(words[0], 0)) for port in words[1:]])
                case "mc_node_associate":
                    groups[int(words[0], 0)] += nodes[int(words[1], 0)]
                case "expect":
                    expected[int(words[0])].append("".join(words[1:]).lower())
                case "packet":
                    while groups:
                        switch.write(hire.MulticastGroup(*groups.popitem()))
                    expected.setdefault(int(words[0]), [])
                    switch.send(int(words[0]), bytes.fromhex("".join(words[1:])))
                    for port, frame in switch.collect():
                        sent[port].append(frame.hex())
                case (
                    "" | "wait" | "mc_mgrp_create" | "check_counter"
                ):  # p4c's runner checks no counter either
                    pass
                case _:
                    raise ValueError(f"unknown command {command}")
    return expected, sent


def verdict(files, script, kind):
    """A pattern is a prefix unless it ends in `$`. An empty one allows anything at its port."""
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            expected, sent = play(files, script, kind)
    except hire.HireError as error:
        return f"refused: {error}", None
    for port, patterns in expected.items():
        frames = sent.get(port, [])
        fits = map(re.match, (pattern.replace("*", ".") for pattern in patterns), frames)
        if "" not in patterns and (len(frames) != len(patterns) or not all(fits)):
            return f"differs from the script at port {port}", sent
    return "passes", sent


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("testdata", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--no-compile", action="store_true")
    parser.add_argument("--only", default="", help="a regular expression for the samples' names")
    options = parser.parse_args()
    options.cache.mkdir(exist_ok=True)
    totals = Counter()
    for source in (each for each in samples(options.testdata) if re.search(options.only, str(each))):
        outcome = files = compiled(options.testdata, source, options.cache.absolute(), not options.no_compile)
        if not isinstance(files, str):
            script = options.testdata / source.with_suffix(".stf")
            (ours, our_frames), (real, real_frames) = (verdict(files, script, k) for k in ("builtin", "bmv2"))
            outcome = "passes on both" if ours == real == "passes" else f"built-in {ours}; BMv2 {real}"
            outcome += "" if our_frames == real_frames else "; their frames differ"
        totals[outcome] += 1
        if outcome not in ("passes on both", "not compiled yet"):
            print(f"{source}: {outcome}", flush=True)
    for outcome, count in totals.most_common():
        print(f"{count:4} {outcome}")


if __name__ == "__main__":
    main()
