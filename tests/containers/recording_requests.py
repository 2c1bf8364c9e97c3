"""Runs a script, and writes each request that it makes of SageMaker to requests.jsonl."""

import json
import runpy
import sys
from types import SimpleNamespace

from botocore import handlers


def record(params, model, **_):
    with open("requests.jsonl", "a") as file:
        file.write(json.dumps([model.name, params]) + "\n")


handlers.BUILTIN_HANDLERS.append(("before-parameter-build.sagemaker", record))
# The imitation of AWS cannot answer this question, which version 3 asks about the role.
ALLOWED = SimpleNamespace(status_code=200), {"EvaluationResults": []}
handlers.BUILTIN_HANDLERS.append(("before-call.iam.SimulatePrincipalPolicy", lambda **_: ALLOWED))
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
