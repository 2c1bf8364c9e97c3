"""What `ray_init_config` does when RAY_ADDRESS names a cluster that is running already."""

from __future__ import annotations

import functools
import logging
import os
import sys
from pathlib import Path
from typing import Any

from sagemaker_rl.cluster import find_existing, shipping, startup, token
from sagemaker_rl.errors import UserError
from sagemaker_rl.job.context import current_job


def init_arguments(startup_hook_dir: Path) -> dict[str, Any]:
    return {"address": prepare(startup_hook_dir), "logging_level": logging.ERROR}


@functools.cache
def prepare(startup_hook_dir: Path) -> str:
    """Returns the head's address."""
    job = current_job()
    if len(job.hosts) > 1 or job.is_half_of_a_cluster:
        raise UserError(
            "RAY_ADDRESS names an existing cluster, but this job has several hosts, which form "
            "their own. Unset RAY_ADDRESS, or use one host."
        )
    startup.prepare_driver()
    if os.environ.get(token.SECRET_VARIABLE):
        token.set_up()
    # A notebook has no file, and imports from its working folder.
    script = Path(getattr(sys.modules["__main__"], "__file__", "train.py")).absolute()
    address = find_existing.checked_address(str(job.ray_address), script.name)
    shipping.ship(job, script.parent, startup_hook_dir)
    print(f"Using the Ray cluster at {address}.", flush=True)
    return address
