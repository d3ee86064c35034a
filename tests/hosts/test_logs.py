from hire.hosts import logs
from hire.hosts.logs import ContainerLog, read_log


def text_of(excerpt):
    return "".join(text for _, text in excerpt.records)


def test_a_follower_misses_nothing_and_a_latecomer_is_told_what_was_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "SEGMENT_S", 0)
    lines, followed, offset = [f"line {i}\n" for i in range(200)], "", 0
    for line in lines:
        ContainerLog(tmp_path, 300).append(line.encode())  # as if it had restarted each time
        excerpt = read_log(tmp_path, offset)
        followed, offset = followed + text_of(excerpt), excerpt.end
        assert not excerpt.dropped_bytes
    kept, late = sum(file.stat().st_size for file in tmp_path.iterdir()), read_log(tmp_path, 0)
    assert followed == "".join(lines)
    assert 300 < kept <= 600
    assert (late.dropped_bytes, text_of(late)) == (offset - kept, "".join(lines[-len(late.records) :]))


def test_half_a_record_waits_and_bytes_that_are_no_text_are_replaced(tmp_path):
    ContainerLog(tmp_path, 300).append(b"caf\xc3\xa9 \xff\0\n")
    whole = (tmp_path / "0").read_bytes()
    (tmp_path / "0").write_bytes(whole + whole[:9])
    excerpt = read_log(tmp_path, 0)
    assert (text_of(excerpt), excerpt.end) == ("café \ufffd\0\n", len(whole))
