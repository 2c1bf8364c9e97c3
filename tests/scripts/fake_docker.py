"""Stands in for the `docker` command. Like the real client, `run` dies when its output
is closed.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

STATE = Path(os.environ["FAKE_DOCKER_STATE"])
command, *arguments = sys.argv[1:]
if command == "info":
    print(json.dumps({"MemTotal": 2**30}))
elif command == "image":
    print(json.dumps(["SAGEMAKER_TRAINING_MODULE=a"]))
elif command == "kill":
    (STATE / "signal").write_text(arguments[0])
elif command == "run":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    (config,) = (
        argument.split(",")[1]
        for argument in arguments
        if "target=/opt/ml/input/config" in argument
    )
    hyperparameters = Path(config.removeprefix("source="), "hyperparameters.json")
    seen = {"arguments": arguments, "variables": dict(os.environ), "file": str(hyperparameters)}
    (STATE / "run.json").write_text(
        json.dumps(seen | {"hyperparameters": json.loads(hyperparameters.read_text())})
    )
    if "--env=RUN_UNTIL_STOPPED" in arguments:
        deadline = time.monotonic() + 30
        while not (STATE / "signal").exists() and time.monotonic() < deadline:
            print("training", flush=True)
            time.sleep(0.02)
        print("saving", flush=True)
        print("saving", file=sys.stderr, flush=True)
        (STATE / "saved").touch()
        sys.exit(143)
