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
# For its default bucket's name, the SDK would ask AWS's own address, whatever the endpoint.
ACCOUNT = SimpleNamespace(status_code=200), {"Account": "123456789012"}
handlers.BUILTIN_HANDLERS.append(("before-call.sts.GetCallerIdentity", lambda **_: ACCOUNT))
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
