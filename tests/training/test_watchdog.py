"""The watchdog's rules, on a clock and heartbeats that the test controls.

`test_faults.py` shows that real jobs are wired to them.
"""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from ray.exceptions import RayActorError
from ray.tune import PlacementGroupFactory
from ray.tune.experiment import Trial

from sagemaker_rl.cluster.heartbeat import INTERVAL_S, Heartbeat
from sagemaker_rl.config.schema import LauncherSettings
from sagemaker_rl.training.trials.watchdog import Abandoned, Cluster, Fault, Watchdog

SETTINGS = LauncherSettings(stall_timeout_s=20, startup_timeout_s=60)
USERS_STACK = '  File "/home/me/env.py", line 7, in step\n    time.sleep(10_000)\n'
OTHER_STACK = '  File "/lib/site-packages/ray/worker.py", line 1, in get\n    wait()\n'


class ScriptedCluster(Cluster):
    def __init__(self, hosts):
        self.hosts = set(hosts)
        self.nodes = {"node-1", "node-2"}
        self.beats = []
        self.frozen_stacks = {}
        self.orders = []

    def read_beats(self):
        return {"group": [replace(beat) for beat in self.beats]}

    def frozen_stack(self, beat):
        return self.frozen_stacks.get(beat.pid)

    def alive_hosts(self):
        return self.hosts

    def alive_nodes(self):
        return self.nodes

    def resources(self):
        return {"CPU": 2.0, "memory": 1e9}

    def request_stop(self, group, for_fault):
        self.orders.append("stop for a fault" if for_fault else "stop")

    def kill(self, trial):
        self.orders.append("kill")

    def forget(self, group):
        self.orders.append("forget")


class Scene:
    """One trial, with a trainer and a worker."""

    def __init__(self, hosts=(), cpus=1):
        self.now = 0.0
        self.is_signalled = False
        self.said = []
        self.silent_pids = set()
        self.cluster = ScriptedCluster(hosts)
        self.trainer = Heartbeat("trainer", "algo-1", "node-1", pid=1, trial="id", started=True)
        self.worker = Heartbeat("worker 1", "algo-2", "node-2", pid=2, env_steps=1)
        self.trial = SimpleNamespace(
            trial_id="id",
            config={"trial": 0},
            last_result={},
            status=Trial.PENDING,
            PENDING=Trial.PENDING,
            placement_group_factory=PlacementGroupFactory([{"CPU": cpus}]),
        )
        self.watchdog = Watchdog(
            SETTINGS, lambda: self.is_signalled, self.said.append, self.cluster, lambda: self.now
        )

    def start(self):
        self.trial.status = Trial.RUNNING
        self.cluster.beats = [self.trainer, self.worker]
        self.watchdog.on_trial_start(0, [self.trial], self.trial)
        return self

    def wait(self, seconds):
        for _ in range(round(seconds / INTERVAL_S)):
            self.now += INTERVAL_S
            for beat in self.cluster.beats:
                if beat.pid not in self.silent_pids:
                    beat.count += 1
            self.watchdog.on_step_end(0, [self.trial])

    def die(self, error):
        self.trial.get_pickled_error = lambda: error
        self.trial.get_error = lambda: "The node is running low on memory."
        self.watchdog.on_trial_error(0, [self.trial], self.trial)

    @property
    def report(self):
        return self.watchdog.faults[0].report


@pytest.fixture
def scene():
    return Scene().start()


@pytest.mark.parametrize(
    ("who", "counter"),
    [("worker", "env_steps"), ("trainer", "env_steps"), ("trainer", "other_work")],
)
def test_slow_progress_is_no_stall(scene, who, counter):
    for count in range(2, 10):
        setattr(getattr(scene, who), counter, count)
        scene.wait(19)
    assert (scene.watchdog.faults, scene.cluster.orders) == ({}, [])


def test_a_stall_names_the_users_line_and_gives_ten_seconds_to_save(scene):
    scene.trainer.stack = OTHER_STACK
    scene.worker.stack = USERS_STACK
    scene.wait(20)
    assert not scene.watchdog.faults
    scene.wait(1)
    assert scene.report.split("\n\n") == [
        "Training stalled: no env step for 20 s. The worker 1 (pid 2 on algo-2) is stuck at "
        "/home/me/env.py:7, in step. If it is only slow, raise `rl.launcher.stall_timeout_s`.",
        f"Stack of the trainer (pid 1 on algo-1):\n{OTHER_STACK.rstrip()}",
        f"Stack of the worker 1 (pid 2 on algo-2):\n{USERS_STACK.rstrip()}",
    ]
    scene.wait(9)
    assert scene.cluster.orders == ["stop for a fault"]
    scene.wait(30)
    assert (scene.cluster.orders, scene.said) == (["stop for a fault", "kill"], [])


def test_one_stuck_env_is_a_stall_though_others_go_on(scene):
    scene.worker.env_call_s = 21
    scene.trainer.env_steps = 5
    scene.wait(1)
    assert scene.report.startswith("Training stalled")


def test_a_frozen_process_is_not_taken_for_dead(scene):
    scene.silent_pids.add(2)
    scene.cluster.frozen_stacks[2] = USERS_STACK
    scene.wait(21)
    assert "is stuck at /home/me/env.py:7" in scene.report
    assert "died" not in scene.report


def test_a_worker_that_keeps_dying_is_a_stall_despite_its_resets(scene):
    for pid in range(3, 7):
        scene.silent_pids.add(pid - 1)
        scene.cluster.beats.append(replace(scene.worker, pid=pid, env_steps=0, other_work=1))
        scene.wait(5.5)
    assert scene.report.startswith("Training stalled: no env step for 20 s. 4 worker(s) died.")


def test_start_up_has_its_own_deadline_and_nothing_to_save(scene):
    scene.trainer.started = False
    for _ in range(6):
        scene.trainer.other_work += 1
        scene.wait(10)
    assert not scene.watchdog.faults
    scene.wait(1)
    assert scene.report.startswith("Start-up stalled: training had not begun for 60 s.")
    assert "`rl.launcher.startup_timeout_s`" in scene.report
    assert scene.cluster.orders == ["kill"]


@pytest.mark.parametrize(("spoils_state", "order"), [(False, "stop for a fault"), (True, "kill")])
def test_a_fault_ends_the_trial_which_saves_unless_it_is_spoiled(scene, spoils_state, order):
    scene.worker.fault = "It broke."
    scene.worker.fault_is_final = True
    scene.worker.fault_spoils_state = spoils_state
    scene.wait(1)
    scene.die(RayActorError())
    assert scene.watchdog.faults == {0: Fault("It broke.", is_final=True)}
    assert scene.cluster.orders == [order, "forget"]


def test_a_signal_gives_25_seconds_to_save_and_is_no_fault(scene):
    scene.wait(1)
    scene.is_signalled = True
    scene.wait(25)
    assert (scene.cluster.orders, scene.said) == (["stop"], [])
    scene.wait(1)
    assert scene.cluster.orders == ["stop", "kill"]
    assert "could not be interrupted in time" in scene.said[0]
    scene.die(RayActorError())
    assert (scene.watchdog.faults, scene.watchdog.stopped_trials) == ({}, {0})
    with pytest.raises(Abandoned):
        scene.wait(1)


@pytest.mark.parametrize(
    ("error", "beginning"),
    [
        (ValueError("no good"), "ValueError: no good"),
        (RayActorError(), "The trainer's process died. It was killed, perhaps"),
        (None, "The trainer's process died. Out of memory: a process was killed"),
    ],
)
def test_a_trial_that_dies_leaves_its_cause(scene, error, beginning):
    scene.die(error)
    assert scene.report.startswith(beginning)


def test_a_lost_host_makes_the_trial_save():
    scene = Scene(hosts=["algo-1", "algo-2"]).start()
    scene.cluster.hosts.remove("algo-2")
    scene.wait(2)
    assert scene.said == ["Lost the host algo-2. Training saves, and goes on with the others."]
    assert (scene.watchdog.has_lost_host, scene.cluster.orders) == (True, ["stop"])


def test_on_a_shared_cluster_a_silent_worker_matters_once_its_node_is_gone(scene):
    scene.silent_pids.add(2)
    scene.wait(5)
    assert not scene.watchdog.has_lost_host
    scene.cluster.nodes.remove("node-2")
    scene.wait(1)
    assert scene.said[0].startswith("Lost the node on algo-2.")
    assert scene.cluster.orders == ["stop"]


@pytest.mark.parametrize(
    ("cpus", "patience_s", "why"),
    [(3, 3, "can never begin"), (2, 60, "had not begun after `rl.launcher.startup_timeout_s`")],
)
def test_a_trial_never_waits_for_resources_for_ever(cpus, patience_s, why):
    scene = Scene(cpus=cpus)
    scene.wait(patience_s)
    with pytest.raises(Abandoned):
        scene.wait(1)
    amounts = f"It needs {{'CPU': {cpus}.0}}, and Ray has {{'CPU': 2.0}}."
    assert scene.watchdog.faults == {
        0: Fault(f"Start-up stalled: the trial {why}. {amounts}", True)
    }


@pytest.mark.parametrize(
    ("iteration", "done", "episodes", "warnings"),
    [(4, False, 0, 0), (5, False, 0, 1), (1, True, 0, 1), (5, True, 1, 0)],
)
def test_results_with_no_episode_get_one_warning(scene, iteration, done, episodes, warnings):
    result = {"training_iteration": iteration, "done": done, "episodes_total": episodes}
    for _ in range(2):
        scene.watchdog.on_trial_result(0, [scene.trial], scene.trial, result)
    assert len(scene.said) == warnings


def test_a_very_long_first_episode_gets_the_warning_before_any_result(scene):
    scene.worker.longest_episode = 10_000
    scene.wait(2)
    (warning,) = scene.said
    assert "set `rl.training.config.horizon`" in warning
