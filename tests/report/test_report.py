"""The report, as a browser shows it."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys

import httpx
import jobs
import psutil
import pytest
from browser import Page, browser, opened  # noqa: F401 (fixtures)
from hypothesis import given
from hypothesis import strategies as st
from report_runs import MARKUP, content_of, row, write_run

from sagemaker_rl.errors import UserError
from sagemaker_rl.report import lines, page


def test_controls_change_what_is_drawn_and_users_text_stays_text(opened, tmp_path):
    rows = [row(i, 10 * (i % 2), custom_metrics={MARKUP: i}) for i in range(1, 21)]
    events = [
        {"event": "checkpoint", "trial": 0, "training_iteration": 5, "seconds": 2},
        {"event": "resume", "trial": 0, "training_iteration": 5},
        {"event": "watchdog", "text": f"{MARKUP}\n\n{MARKUP}"},
        {"event": "end", "status": "failed", "reason": MARKUP},
    ]
    shown = opened(write_run(tmp_path / "<b>run", rows, *events, env=MARKUP))
    assert all(shown.ink(chart) > 300 for chart in ("reward", "length", "picked", "memory"))
    assert shown.data("reward") == [[100 * i for i in range(1, 21)], [10, 0] * 10]
    for part in ("#title", "#outcomes", "#settings", "#notices"):
        assert MARKUP in shown.text(part)
    assert shown.text("#title").startswith("<b>run")
    assert shown.tab.locator("img").count() == 0
    assert re.search(
        r"Start-up 3.0 s\s+Sampling 30.0 s\s+Learning 5.0 s\s+Saving 2.0 s\s+Other 5.0 s",
        shown.text("#time"),
    )
    assert "Sampling took 67% of the time" in shown.text("#time")

    with_marks = shown.ink("memory")
    shown.tab.uncheck("#marks")
    assert shown.ink("memory") < with_marks - 100
    for axis, last in (("episodes_total", 60), ("time_total_s", 40)):
        shown.tab.select_option("#axis", axis)
        assert shown.data("length")[0][-1] == last
    shown.tab.fill("#smoothing", "0.5")
    assert shown.data("reward")[-1][:3] == pytest.approx([10, 10 / 3, 50 / 7])
    shown.tab.select_option("#metric", f"custom_metrics/{MARKUP}")
    assert shown.data("picked")[1] == list(range(1, 21))


def test_runs_side_by_side_with_mean_and_spread_over_seeds(opened, tmp_path):
    levels = {(0.1, 1): 10, (0.1, 2): 20, (0.1, 3): 30, (0.5, 1): 50}
    folders = [
        write_run(
            tmp_path / f"run-{level}",
            [row(i, level) for i in (1, 2, 3)],
            {"event": "end", "status": "completed"},
            lr=lr,
            seed=seed,
            gamma=0.9,
        )
        for (lr, seed), level in levels.items()
    ]
    shown = opened(*folders)
    assert [cells[2:] for cells in shown.cells("#comparison")] == [
        ["Reward at 300 steps", "Seeds", "Final reward", "Notes", "Differs in"],
        ["50", "1", "50", "", "lr 0.5"],
        ["20 ± 10", "3", "20 ± 10", "", "lr 0.1"],
    ]
    assert [series[0] for series in shown.data("reward")[1:]] == [50, 10, 20, 30, 30, 10, 20]
    shown.tab.locator("#comparison input").nth(1).uncheck()
    assert shown.data("reward")[1:] == [[50, 50, 50]]
    shown.tab.select_option("#trial", label="run-30")
    assert "config.seed\t3" in shown.text("#settings")


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("max", [["9", "1", "1"], ["7", "1", "50"]]),
        ("min", [["2", "1", "1"], ["7", "1", "50"]]),
    ],
)
def test_a_sweep_is_ordered_by_the_score_that_chose_its_model(opened, tmp_path, order, expected):
    ranking = {
        "rl.training.checkpoint_score_attr": ["evaluation_return_mean", "script"],
        "rl.training.checkpoint_score_order": [order, "script"],
    }
    plans = [
        {"event": "plan", "trial": trial, "settings": ranking | {"lr": [trial, "script"]}}
        for trial in (0, 1)
    ]
    rows = [
        row(1, 50, evaluation_return_mean=7),
        row(2, 50),
        row(1, 1, trial=1, evaluation_return_mean=9),
        row(2, 1, trial=1, evaluation_return_mean=2),
    ]
    shown = opened(write_run(tmp_path / "sweep", rows, *plans))
    headings, *cells = [own[2:5] for own in shown.cells("#comparison")]
    assert (headings[0], cells) == ("Best evaluation_return_mean in 200 steps", expected)


def test_a_long_run_with_a_torn_last_line_gives_a_small_page(opened, tmp_path):
    rows = (
        row(i, i, **({"evaluation_return_mean": 1} if i % 1000 == 0 else {}))
        for i in range(1, 100_001)
    )
    folder = write_run(tmp_path / "long", rows)
    with (folder / "output/intermediate/metrics.jsonl").open("a") as file:
        file.write('{"training_iteration": 1000')
    shown = opened(folder)
    assert (tmp_path / "report.html").stat().st_size < 500_000
    steps, rewards = shown.data("reward")
    assert len(steps) <= 2001
    assert steps[0] == 100
    assert steps[-1] == 10_000_000
    assert rewards[-1] == 100_000
    assert "unreadable" not in shown.text("#outcomes")
    assert "One iteration in 64" in shown.text("#key")
    shown.tab.select_option("#metric", "evaluation_return_mean")
    assert len(shown.data("picked")[0]) >= 100


def test_training_from_logged_data_shows_its_estimate_for_the_reward(opened, tmp_path):
    rows = [
        row(i, None, episode_len_mean=None, epochs=i, estimates={"direct_method": 7 * i})
        for i in (1, 2)
    ]
    shown = opened(
        write_run(
            tmp_path / "run", rows, {"event": "published", "trial": 0, "training_iteration": 2}
        )
    )
    assert shown.data("reward")[1] == [7, 14]
    assert re.search(r"14\s+its estimated", shown.text("#outcomes"))
    assert "episode" not in shown.text("#curves .grid").replace("episodes_total", "")


def test_of_a_large_sweep_the_best_trials_are_shown_and_thinned(tmp_path):
    rows = (row(i, trial, trial) for trial in range(210) for i in range(1, 151))
    content = content_of(write_run(tmp_path / "sweep", rows))
    assert [trial["index"] for trial in content["trials"]] == list(range(209, 9, -1))
    assert {len(trial["columns"]["timesteps_total"]) for trial in content["trials"]} == {76}
    assert content["warnings"] == [
        "Of 210 trials, the 200 with the highest final reward are shown."
    ]


def test_lines_as_editors_save_them_are_read_and_bad_ones_named(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 3000)
    file = tmp_path / "metrics.jsonl"
    warnings = []
    file.write_bytes(b'\xef\xbb\xbf{"a": 1}\r\n\r\nnonsense\n[1]\n' + b"[" * 9000 + b'\n{"a": 2}')
    assert list(lines.objects_in(file, warnings)) == [{"a": 1}, {"a": 2}]
    assert warnings == ["Skipped 3 unreadable line(s) of metrics.jsonl, the first at line 3."]


KEYS = st.sampled_from(
    [
        *row(1, 1),
        *("settings", "notices", "seconds", "pid", "reason", "ranked_by", "process_started"),
        *("mean_reward", "low", "given_up"),
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=4,
)
EVENTS = st.sampled_from(
    ["start", "plan", "checkpoint", "resume", "published", "end", "trained", "watchdog", "tested"]
)


@given(st.lists(st.tuples(EVENTS, st.dictionaries(KEYS, VALUES, max_size=5)), max_size=5))
def test_any_json_in_the_files_gives_a_page(tmp_path_factory, entries):
    events = [{"event": kind, "host": socket.gethostname(), **fields} for kind, fields in entries]
    content = content_of(
        write_run(tmp_path_factory.mktemp("run"), [fields for _, fields in entries], *events)
    )
    json.dumps(content, allow_nan=False)
    assert page.html_of(content).count(b"</script>") == 2


def test_a_run_with_no_end_is_running_or_was_killed(tmp_path):
    def status(name, **process):
        start = {"event": "start", "host": socket.gethostname(), **process}
        return content_of(
            write_run(tmp_path / name, [], {"event": "end", "status": "failed"}, start)
        )["runs"][0]["status"]

    started = psutil.Process().create_time()
    assert status("alive", pid=os.getpid(), process_started=started) == "running"
    assert status("reused", pid=os.getpid(), process_started=started - 100) == "killed"
    assert status("elsewhere", host="algo-1") == "unfinished"


def test_what_is_not_a_run_is_named(tmp_path):
    write_run(tmp_path / "runs/a", [], {"event": "start", "format_version": 2})
    for name, message in {
        "missing": "no folder at",
        "runs": r"give .*runs/\*",
        "": "not a run",
        "runs/a": "Upgrade",
    }.items():
        with pytest.raises(UserError, match=message):
            content_of(tmp_path / name)


def test_a_run_of_format_1_still_opens():
    (run,) = (content := content_of(jobs.FIXTURES / "format_1/intermediate"))["runs"]
    assert run["status"] == "completed"
    assert run["starts"] == 2
    assert run["published"]["training_iteration"] == 3
    assert content["trials"][0]["columns"]["timesteps_total"] == [100, 200, 300]


def test_watch_keeps_the_page_current_and_its_controls_as_they_are(browser, tmp_path):
    folder = write_run(tmp_path / "run", [row(1, 5)])
    server = jobs.Job(tmp_path / "watch", [jobs.BIN / "sagemaker-rl", "report", folder, "--watch"])
    try:
        url = re.search(r"http://\S+", server.wait_for("until Ctrl-C").log)[0]
        assert {own.laddr.ip for own in psutil.Process(server.process.pid).net_connections()} == {
            "127.0.0.1"
        }
        assert httpx.get(url, headers={"Host": "other.test"}).status_code == 403
        shown = Page(browser, url)
        shown.tab.select_option("#axis", "episodes_total")
        for name, document in (
            ("metrics", row(2, 9)),
            ("events", {"event": "end", "status": "completed"}),
        ):
            with (folder / f"output/intermediate/{name}.jsonl").open("a") as file:
                file.write(json.dumps(document) + "\n")
        shown.tab.wait_for_selector(".outcome.completed")
        assert shown.data("reward") == [[3, 6], [5, 9]]
        shown.assert_clean(url)
        shown.tab.close()
    finally:
        server.process.kill()


@pytest.mark.slow
def test_a_job_that_the_watchdog_restarted_leaves_its_report(opened, tmp_path):
    fault = {"fault": "raise", "fault_at": 250, "marker": str(tmp_path / "struck")}
    job = jobs.train_toy(
        tmp_path / "ml", stop={"training_iteration": 4}, env_config=fault | {"api_key": "hush"}
    ).finish()
    file = job.folder / "output/data/report.html"
    assert "hush" not in file.read_text()
    shown = opened(file)
    top = shown.text("#outcomes")
    assert re.search(r"(?s)Completed.*training_iteration reached 4.*iteration 4\s+published", top)
    assert re.search(r"Watchdog: Training restarts from .*ValueError: the simulator broke", top)
    assert "config.num_epochs\t1\tscript, as config.num_sgd_iter" in shown.text("#settings")
    assert shown.data("reward")[1] == pytest.approx(job.column("episode_reward_mean"), rel=1e-5)
    (trial,), (run,) = (content_of(job.folder)[key] for key in ("trials", "runs"))
    assert (trial["checkpoints"][-1], trial["resumes"], trial["published"]) == (4, [2], 4)
    assert all(seconds > 0 for seconds in run["time"]["seconds"].values())


def test_the_latest_video_plays(opened, tmp_path):
    videos = write_run(tmp_path / "run", [row(1, 1)]) / "output/intermediate/videos/trial_000"
    jobs.evaluate(jobs.FIXTURES / "format_1/model", "--video", videos)
    shown = opened(tmp_path / "run")
    assert "episode-001.mp4" in shown.text("#video")
    shown.tab.wait_for_function("() => document.querySelector('video').videoWidth > 0")


def test_a_script_that_fails_before_its_launcher_leaves_a_report(opened, tmp_path):
    (tmp_path / "train.py").write_text(
        "import os; os.environ\nimport not_there\nLauncher().train_main()\n"
    )
    job = jobs.train(tmp_path / "ml", tmp_path / "train.py").finish(code=1)
    top = opened(job.folder / "output/data/report.html").text("#outcomes")
    assert re.search(r"(?s)Failed.*No module named 'not_there' \(at .*train.py:2.*no model", top)


def test_the_report_needs_neither_ray_nor_torch(tmp_path):
    shutil.copytree(jobs.FIXTURES / "format_1/intermediate", tmp_path / "run")
    subprocess.run(
        [sys.executable, "-c", jobs.WITHOUT_RAY_OR_TORCH, "report", "run"], cwd=tmp_path, check=True
    )
    assert (tmp_path / "report.html").exists()
