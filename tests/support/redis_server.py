"""A real Redis on loopback, with a password, that a test can kill and start again."""

import subprocess
import time

import jobs
import redis

from sagemaker_rl.experience.rollout.stream import Server

PASSWORD = 'not "logged" #1'


class RedisServer:
    def __init__(self, folder):
        self.port = jobs.free_port()
        self._folder = folder
        self.process = None
        self.url = f"redis://127.0.0.1:{self.port}"
        self._listening = ["--port", self.port]

    def with_tls(self):
        certificate = self._folder / "redis.crt"
        key = self._folder / "redis.key"
        request = (
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -days 1"
        )
        names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
        subprocess.run(["openssl", *request.split(), *names], check=True, capture_output=True)
        self.url = f"rediss://127.0.0.1:{self.port}?ssl_ca_certs={certificate}"
        self._listening = ["--port", 0, "--tls-port", self.port, "--tls-auth-clients", "no"]
        self._listening += ["--tls-cert-file", certificate, "--tls-key-file", key]
        return self

    def with_cluster_mode(self):
        self.bus_port = jobs.free_port()
        self._listening += ["--cluster-enabled", "yes", "--cluster-port", self.bus_port]
        self._listening += ["--cluster-config-file", f"nodes-{self.port}.conf"]
        return self

    @property
    def server(self):
        return Server(self.url, PASSWORD)

    def start(self):
        command = [
            "redis-server",
            *self._listening,
            "--bind",
            "127.0.0.1",
            "--save",
            "",
            "--requirepass",
            PASSWORD,
        ]
        self.process = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.DEVNULL, cwd=self._folder
        )
        while True:
            try:
                self.server.connect().ping()
                return self
            except redis.ConnectionError:
                assert self.process.poll() is None
                time.sleep(0.02)

    def kill(self):
        self.process.kill()
        self.process.wait()
