import os
import subprocess
import sys

# Stops before onnxruntime loads, so that even a failing run reports to nobody.
WATCH_THE_IMPORT = """
import os, sys

def watch(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)

sys.addaudithook(watch)
import sagemaker_rl.model.graph
"""


def test_telemetry_is_off_before_onnxruntime_loads():
    environment = {
        name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"
    }
    result = subprocess.run(
        [sys.executable, "-c", WATCH_THE_IMPORT],
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )
    assert result.stdout == "1\n"
