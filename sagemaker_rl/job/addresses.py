"""Finds the IP address of one of the job's hosts."""

from __future__ import annotations

import socket
import time

from sagemaker_rl.job.context import current_job


def get_ip_from_host(timeout: float = 100, host_name: str | None = None) -> str:
    """The address of `host_name`, by default this host. A name may take a while to resolve."""
    job = current_job()
    name = host_name or job.current_host
    deadline = time.monotonic() + timeout
    if name in job.host_addresses:
        return job.host_addresses[name]
    if job.hosts == (name,) and not job.is_half_of_a_cluster:
        # On one host Ray listens on loopback only, and the name may not exist at all.
        return "127.0.0.1"
    while True:
        try:
            return socket.gethostbyname(name)
        except OSError as error:
            if time.monotonic() >= deadline:
                raise RuntimeError(
                    f"The host name '{name}' did not resolve within {timeout:g} s: {error}."
                ) from None
        time.sleep(min(1, timeout))
