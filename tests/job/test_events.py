"""events.jsonl across the starts of a job."""

from sagemaker_rl.job.events import EventLog


def test_a_start_begins_a_new_line_only_after_half_of_one(tmp_path):
    log = EventLog(tmp_path)
    log.note("start")
    log.note("start")
    with (tmp_path / "events.jsonl").open("a") as file:
        file.write('{"event": "che')
    log.note("start")
    lines = (tmp_path / "events.jsonl").read_text().splitlines()
    assert [line[11:14] for line in lines] == ["sta", "sta", "che", "sta"]
