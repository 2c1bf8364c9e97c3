"""What `ray_init_config` does on each host of a job that has several."""

from __future__ import annotations

import contextlib
import functools
import logging
from typing import Any, NoReturn

from sagemaker_rl.cluster import hosts, node, startup, token
from sagemaker_rl.config.hyperparameters import hyperparameter_layer
from sagemaker_rl.config.merge import launcher_setting
from sagemaker_rl.job.addresses import get_ip_from_host
from sagemaker_rl.job.context import current_job
from sagemaker_rl.job.exit_codes import exit_code
from sagemaker_rl.job.stop_signal import StopSignal


@functools.cache
def prepare() -> None:
    startup.prepare(loopback_only=False)
    token.set_up()


def own_name(launcher: Any) -> str:
    return f"{launcher.cluster_type.value}:{launcher.host_name}"


def lead(launcher: Any, cleanup: contextlib.ExitStack) -> dict[str, Any]:
    """Starts the head, and returns the arguments for `ray.init`."""
    ip = get_ip_from_host(_timeout_s(), launcher.host_name)
    if launcher.num_instances_secondary_cluster:
        launcher.sage_cluster_communicator.write_host_config(ip=ip, host_name=own_name(launcher))
    launcher.start_ray_cluster(ip)
    cleanup.callback(hosts.announce_end, ip, len(launcher.get_all_host_names()) - 1)
    return {
        "address": f"{ip}:{node.port()}",
        "_node_ip_address": ip,
        "logging_level": logging.ERROR,
    }


def follow(launcher: Any) -> NoReturn:
    """Lends this host to the head for as long as the head runs."""
    is_secondary = launcher.cluster_type.value == "secondary"
    head = "of the primary job" if is_secondary else current_job().head_host

    def find_head() -> str | None:
        with contextlib.suppress(TimeoutError, RuntimeError):
            return str(
                launcher.sage_cluster_communicator.get_master_config(0)[0]
                if is_secondary
                else get_ip_from_host(0, head)
            )
        return None

    head_ip = hosts.wait_for_head(head, find_head, _timeout_s())
    launcher.join_ray_cluster(head_ip, get_ip_from_host(_timeout_s(), launcher.host_name))
    print(f"{own_name(launcher)} has joined the head at {head_ip}.", flush=True)
    signal = StopSignal()
    signal.listen()
    hosts.stay_until_head_ends(own_name(launcher), head_ip, signal.is_received)
    raise SystemExit(exit_code(signal.number) if signal.number else 0)


def _timeout_s() -> float:
    """Only the head reads the script's settings, so here only a hyperparameter counts."""
    return float(
        launcher_setting(hyperparameter_layer(current_job().hyperparameters), "startup_timeout_s")
    )
