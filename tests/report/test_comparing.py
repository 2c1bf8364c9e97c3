"""Runs side by side, and a page that is watched, read by keyboard, or small."""

import json
import re
import shutil
import signal

import jobs
import pytest
from browser import Page, browser, opened  # noqa: F401 (fixtures)
from report_runs import content_of, row, write_run

COMPLETED = {"event": "end", "status": "completed"}
X_RANGE = "[charts.get('reward').scales.x.min, charts.get('reward').scales.x.max]"
LINES = """charts.get('reward').series.slice(1).filter(own => own.show && !own.class)
  .map(own => [own.label, own.stroke(), String(own.dash)])"""


def run(tmp_path, name, rewards, status="completed", **settings):
    rows = [row(index, reward) for index, reward in enumerate(rewards, 1)]
    end = [{"event": "end", "status": status}] if status else []
    return write_run(tmp_path / name, rows, *end, **{"env": "Pole", **settings})


def plan(trial, **settings):
    given = {f"rl.training.{key}": [value, "script"] for key, value in settings.items()}
    return {"event": "plan", "trial": trial, "settings": given}


def ranking_of(*folders):
    content = content_of(*folders)
    return {
        own["env"]: [
            (
                [content["trials"][index]["name"] for index in group["counted"]],
                group["score"]["mean"],
                [note for _, note in group["notes"]],
            )
            for group in own["groups"]
        ]
        for own in content["comparisons"]
    }


def test_only_independent_seeds_at_the_budget_count_and_each_env_is_ranked_apart(tmp_path):
    rising = [3, 4, 5, 6, 7, 8, 9, 9.9]
    assert ranking_of(
        run(tmp_path, "best", rising, lr=0.1, seed=0),
        run(tmp_path, "young", [3], None, lr=0.1, seed=1),
        run(tmp_path, "again", rising, lr=0.1, seed=0),
        run(tmp_path, "broken", [0] * 8, "failed", lr=0.1, seed=2),
        run(tmp_path, "waiting", [], None, lr=0.1, seed=3),
        run(tmp_path, "longer", [8] * 8 + [20] * 8, lr=0.2, seed=0),
        run(tmp_path, "swing", [-900] * 2, env="Pendulum"),
    ) == {
        "Pole": [
            (
                ["best"],
                9.9,
                ["unfinished at 100 steps, not ranked", "repeats seed 0", "failed", "not started"],
            ),
            (["longer"], 8, []),
        ],
        "Pendulum": [(["swing"], -900, [])],
    }


def test_trials_that_were_cut_short_or_reached_their_goal_do_not_set_the_budget(tmp_path):
    rule = {"scheduler": "asha", "stop.timesteps_total": 900, "stop.episode_reward_mean": 99}
    ends = {0: (1, 50), 1: (1, 60), 2: (3, 5), 3: (9, 40), 4: (9, 30), 5: (4, 99)}
    rows = [
        row(index, reward, trial)
        for trial, (count, reward) in ends.items()
        for index in range(1, count + 1)
    ]
    plans = [plan(trial, **rule, lr=trial) for trial in ends]
    (groups,) = ranking_of(write_run(tmp_path / "sweep", rows, *plans, COMPLETED)).values()
    assert groups[:4] == [
        (["trial 5"], 99, ["reached its goal at 400 steps"]),
        (["trial 3"], 40, []),
        (["trial 4"], 30, []),
        ([], None, ["cut short at 100 steps, not ranked"]),
    ]


def test_a_running_trial_that_is_a_little_behind_is_ranked_where_all_have_been(tmp_path):
    lengths = {1: 19, 2: 17, 3: 16}
    folders = [run(tmp_path, f"r{lr}", [lr] * count, None, lr=lr) for lr, count in lengths.items()]
    assert [score for _, score, _ in ranking_of(*folders)["Pole"]] == [3, 2, 1]


def test_a_best_score_between_two_evaluations_is_read_off_the_line(tmp_path):
    def scored(name, scores):
        rows = [row(index, 0, evaluation_return_mean=score) for index, score in scores.items()]
        ranked = plan(0, checkpoint_score_attr="evaluation_return_mean", lr=name)
        return write_run(tmp_path / name, rows, ranked, COMPLETED)

    folders = scored("rare", {5: 10, 15: 30, 25: 90}), scored("short", {14: 20})
    assert ranking_of(*folders)[""] == [(["rare"], 28, []), (["short"], 20, [])]


def test_files_beside_the_runs_are_passed_over(tmp_path):
    run(tmp_path, "runs/a", [1])
    (tmp_path / "runs/notes.txt").touch()
    (tmp_path / "runs/plots").mkdir()
    result = jobs.cli("report", *(tmp_path / "runs").iterdir(), cwd=tmp_path)
    assert (result.returncode, "plots is not a run" in result.stderr) == (0, True)


def test_many_curves_can_be_told_apart_and_the_table_fits(opened, tmp_path):
    many = {f"setting_{index}": index for index in range(30)}
    folders = [
        run(tmp_path, f"run-{rank}", [rank] * 3, lr=rank, **(many if rank else {}))
        for rank in range(12)
    ]
    shown = opened(*folders, run(tmp_path, "swing", [-900] * 3, env="Pendulum"))
    assert len({colour for _, colour, _ in shown.evaluate(LINES)}) == 8
    for box in shown.tab.locator("#comparison table").first.locator("input").all():
        box.check()
    lines = shown.evaluate(LINES)
    assert len({(colour, dash) for _, colour, dash in lines}) == 12
    assert lines[0][0] == "run-11 (lr 11, setting_0 0, …)"
    assert all(label in shown.text("#reward .u-legend") for label, _, _ in lines)
    assert shown.cells("#comparison")[1][:3] == ["run-11", "", "11"]
    assert shown.tab.locator("#comparison h3").all_text_contents() == ["Pole", "Pendulum"]
    assert shown.evaluate("document.querySelector('.list').offsetWidth") < 1280
    shown.tab.select_option("#env", "Pendulum")
    assert shown.data("reward")[1:] == [[-900] * 3]


def test_evaluation_policies_the_baseline_and_hints_are_shown(opened, tmp_path):
    def scores(mean):
        evaluation = {"mean": mean, "low": mean - 1, "high": mean + 2}
        named = {f"evaluation_return_{name}": value for name, value in evaluation.items()}
        return {**named, "policy_returns": {"car": mean, "bus": -mean}}

    figures = {"mean_reward": 21, "low": 20, "high": 22, "baseline": "rule", "baseline_reward": 15}
    events = [
        {"event": "trouble", "trial": 0, "kind": "scale", "text": "Set `normalize_rewards`."},
        {"event": "published", "trial": 0, "training_iteration": 2},
        {"event": "tested", "passed": True, "text": "It wins.", **figures},
        COMPLETED,
    ]
    shown = opened(
        write_run(tmp_path / "run", [row(i, 0, **scores(10 * i)) for i in (1, 2)], *events)
    )
    assert shown.data("evaluation")[1:] == [[12, 22], [9, 19], [10, 20], [15, 15]]
    assert sorted(shown.data("policies")[1:]) == [[-10, -20], [10, 20]]
    assert re.search(
        r"(?s)20\s+in evaluation \(95%: 19 to 22\).*21\s+in its test \(95%: 20 to 22\)"
        r".*15\s+the baseline rule.*Hint: Set `normalize_rewards`",
        shown.text("#outcomes"),
    )


def test_on_a_phone_numbers_are_whole_and_touch_zooms_and_dark_redraws(opened, tmp_path):
    rewards = [2_500_000 + 100_000 * index for index in range(20)]
    folders = [run(tmp_path, name, rewards, lr=lr) for name, lr in (("a", 0.000125), ("b", 0.5))]
    shown = opened(*folders, viewport={"width": 375, "height": 700}, has_touch=True)
    assert shown.evaluate("document.documentElement.scrollWidth") == 375
    line_counts = """[...document.querySelectorAll('.number, .facts b')].map(cell => {
      const range = document.createRange(); range.selectNodeContents(cell);
      return range.getClientRects().length; })"""
    assert set(shown.evaluate(line_counts)) == {1}
    axis = "charts.get('reward').axes[1]"
    assert "2,500,000" in shown.evaluate(f"{axis}._values")
    assert shown.evaluate(f"{axis}._size - 15 - widest({axis}._values)") >= 0
    assert shown.evaluate("tickLabels([1000, 1000.5, 1001])") == ["1,000", "1,000.5", "1,001"]
    shown.tab.eval_on_selector("#comparison .scroll", "own => own.scrollLeft = 300")
    assert shown.tab.locator("#comparison td.name").first.bounding_box()["x"] > 0

    plot = shown.tab.locator("#reward .u-over")
    plot.scroll_into_view_if_needed()
    box = plot.bounding_box()
    session = shown.tab.context.new_cdp_session(shown.tab)
    for kind, share in (("Start", 0.25), ("Move", 0.4), ("Move", 0.75), ("End", None)):
        points = [{"x": box["x"] + share * box["width"], "y": box["y"] + 50}] if share else []
        session.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    shown.tab.wait_for_function("() => zoom")
    assert shown.evaluate(X_RANGE) == pytest.approx([575, 1525], abs=20)
    # Not a tap, which the browser would spend on ending the drag's fling.
    shown.tab.click("#zoom-reset")
    assert shown.evaluate(X_RANGE) == [100, 2000]

    light = shown.evaluate(f"{axis}.stroke()")
    shown.tab.emulate_media(color_scheme="dark")
    shown.tab.wait_for_function(f"light => {axis}.stroke() !== light", arg=light)


def test_the_keyboard_reads_and_zooms_and_back_keeps_controls_and_charts_agreed(opened, tmp_path):
    shown = opened(run(tmp_path, "a", range(9)))
    shown.tab.focus("#reward")
    for key in ("Home", "ArrowRight", "ArrowRight", "+"):
        shown.tab.keyboard.press(key)
    assert shown.evaluate(X_RANGE) == [100, 500]
    assert shown.tab.text_content("#spoken") == "steps 300, a 2"
    shown.tab.keyboard.press("0")
    assert shown.evaluate(X_RANGE) == [100, 900]

    shown.tab.select_option("#axis", "episodes_total")
    shown.tab.goto("data:text/html,elsewhere")
    shown.tab.go_back()
    last = {"episodes_total": 27, "timesteps_total": 900}[shown.tab.input_value("#axis")]
    assert shown.data("reward")[0][-1] == last


def test_a_live_update_keeps_the_view_and_live_means_live(browser, tmp_path, request):
    rows = [row(index, trial, trial) for trial in range(3) for index in range(1, 9)]
    plans = [plan(trial, lr=trial, note="wide" * 60 + str(trial)) for trial in range(3)]
    folder = write_run(tmp_path / "sweep", rows, *plans)
    server = jobs.Job(tmp_path / "watch", [jobs.BIN / "sagemaker-rl", "report", folder, "--watch"])
    request.addfinalizer(server.process.kill)
    url = re.search(r"http://\S+", server.wait_for("until Ctrl-C").log)[0]
    shown = Page(browser, url, viewport={"width": 600, "height": 700})
    shown.tab.click("#zoom-in")
    shown.tab.locator("#reward .u-series th").nth(1).click()
    shown.tab.locator("#comparison input").nth(2).uncheck()
    shown.tab.eval_on_selector("#comparison .scroll", "own => own.scrollLeft = 120")
    shown.tab.evaluate("scrollTo(0, 400)")
    view = f"""[{X_RANGE}, scrollY, document.querySelector('.scroll').scrollLeft,
      document.activeElement.parentElement.innerText]"""
    before = shown.evaluate(view)
    lines = shown.evaluate(LINES)
    assert (before[:3], len(lines)) == ([[275, 625], 400, 120], 1)

    new = {"events": [plan(3, lr=3, note="")], "metrics": [row(i, 9, 3) for i in range(1, 12)]}
    for name, documents in new.items():
        with (folder / f"output/intermediate/{name}.jsonl").open("a") as file:
            file.writelines(json.dumps(document) + "\n" for document in documents)
    shown.tab.wait_for_function("() => charts.get('reward').data[0].length === 11")
    assert shown.evaluate(view) == before
    newcomer, *others = shown.evaluate(LINES)
    assert (newcomer[0].startswith("trial 3"), others) == (True, lines)

    server.process.send_signal(signal.SIGSTOP)
    shown.tab.wait_for_selector("text=No longer live: the server does not answer.")
    shutil.rmtree(folder)
    server.process.send_signal(signal.SIGCONT)
    shown.tab.wait_for_selector("text=No longer live: the folder of sweep is gone.")
    assert shown.errors == []
    shown.tab.close()
