"""Each step pays the number of the host that it runs on, so the score tells where the
sampling was.
"""

import os

from ray.tune.registry import register_env
from toy_envs import Corridor
from train_toy import Launcher


def corridor(_config):
    return Corridor({"pay": 0, "bonus": int(os.environ["SM_CURRENT_HOST"].split("-")[1])})


class PaysByHost(Launcher):
    def register_env_creator(self):
        register_env("corridor", corridor)


if __name__ == "__main__":
    PaysByHost.train_main()
