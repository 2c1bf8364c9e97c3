import jobs
import pytest


@pytest.fixture
def with_sdk(tmp_path):
    """Starts a program with one version of the SDK, in the test's folder and with its telemetry
    off.
    """
    settings = tmp_path / "sdk.yaml"
    settings.write_text(
        "SchemaVersion: '1.0'\nSageMaker: {PythonSDK: {Modules: {TelemetryOptOut: true}}}\n"
    )
    variables = {
        "SAGEMAKER_USER_CONFIG_OVERRIDE": str(settings),
        "SAGEMAKER_SUPPRESS_V2_WARNING": "1",
        # The SDK names some of AWS's addresses itself, whatever the endpoint. This proxy is
        # nowhere, so they fail here.
        **dict.fromkeys(("http_proxy", "https_proxy"), "http://127.0.0.1:9"),
        "no_proxy": "127.0.0.1,localhost",
        "PYTHONPATH": str(jobs.ROOT),
        "PYTHONUNBUFFERED": "1",
    }

    def start(version, *arguments):
        python = jobs.BIN.parent / f"sdk-{version}/bin/python"
        return jobs.Job(tmp_path / "out", [python, *arguments], variables, cwd=tmp_path)

    return start
