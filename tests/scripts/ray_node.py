"""A node of somebody else's cluster: `ray start` without its cloud look-ups.

The node ends with this process.
"""

import subprocess
import sys
import time

from sagemaker_rl.cluster import node, startup

scratch_dir = startup.scratch_dir()
options = [
    f"--{name}=0" for name in ("min-worker-port", "max-worker-port", "dashboard-agent-listen-port")
]
options += [f"--object-store-memory={200 * 2**20}", "--disable-usage-stats", *sys.argv[1:]]
if "--head" in options:
    options += [f"--temp-dir={scratch_dir}", "--include-dashboard=false"]
subprocess.run([sys.executable, "-P", "-m", node.__name__, "start", *options], check=True)
print("The node is up.", flush=True)
time.sleep(3600)
