"""An env that needs its password, and is careless with it."""

import hashlib
import json
import logging
import os

from toy_envs import Corridor


class Leaky(Corridor):
    def __init__(self, config):
        super().__init__(config)
        assert hashlib.sha256(config["db"]["password"].encode()).hexdigest() == config["digest"]
        print("Connecting with", list(config.values()), config["db"]["password"], flush=True)
        os.write(2, f"The native library got {config['db']['password']}\n".encode())
        logging.getLogger("ray.rllib").warning("Connected with %s", json.dumps(config))

    def step(self, action):
        if os.path.exists(self.config.get("breaks_with", "")):
            raise ConnectionError(
                f"Refused {self.config['db']['password']} of {dict(self.config)!r}"
            )
        return super().step(action)


def config_for(password, **more):
    return {
        "db": {"password": "${env:SIM_LOGIN}"},
        "digest": hashlib.sha256(password.encode()).hexdigest(),
        **more,
    }
