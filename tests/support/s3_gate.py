"""Fixtures for a local S3 server, behind a gate that can refuse requests."""

import http.client
import http.server
import re
import threading

import boto3
import jobs
import pytest


class Gate(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        gate = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        key = re.search(r"Credential=(\w+)", self.headers["Authorization"])[1]
        if refusal := gate.refuse(self.command, self.path, key):
            status = refusal[0]
            headers = []
            content = f"<Error><Code>{refusal[1]}</Code></Error>".encode()
        else:
            gate.bytes_received += len(body)
            gate.passed.append((self.command, self.path.removeprefix("/jobs/run-1/"), key))
            upstream = http.client.HTTPConnection(gate.upstream)
            upstream.request(
                self.command,
                self.path,
                body,
                {k: v for k, v in self.headers.items() if k != "Expect"},
            )
            reply = upstream.getresponse()
            status = reply.status
            headers = reply.getheaders()
            content = reply.read()
        self.send_response_only(status)
        for name, value in (dict(headers) | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_POST = do_DELETE = answer


@pytest.fixture(scope="session")
def moto():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", jobs.free_port(), verbose=False)
    server.start()
    yield "{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def gate(moto, monkeypatch):
    """`gate.refuse(method, path, key)` may return a status and an error code.

    `gate.passed` lists the rest.
    """
    reset = http.client.HTTPConnection(moto)
    reset.request("POST", "/moto-api/reset")
    reset.getresponse().read()
    gate = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Gate)
    gate.upstream = moto
    gate.passed = []
    gate.bytes_received = 0
    gate.refuse = lambda *_: None
    threading.Thread(target=gate.serve_forever, args=(0.02,), daemon=True).start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{gate.server_port}")
    boto3.Session().client("s3").create_bucket(
        Bucket="jobs", CreateBucketConfiguration={"LocationConstraint": "us-west-2"}
    )
    yield gate
    gate.shutdown()
    gate.server_close()
