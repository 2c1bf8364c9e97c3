"""Stable-Baselines3's PPO with its defaults: with_sb3.py PROBLEM SEED plain|normalised."""

from __future__ import annotations

import sys

from problems import PROBLEMS, score
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

if __name__ == "__main__":
    name, seed, form = sys.argv[1:]
    problem = PROBLEMS[name]
    env = DummyVecEnv([problem.make])
    if form == "normalised":
        env = VecNormalize(env)
    model = PPO("MlpPolicy", env, seed=int(seed)).learn(problem.budget)
    prepare = env.normalize_obs if form == "normalised" else lambda seen: seen
    print(score(problem, lambda seen: model.predict(prepare(seen), deterministic=True)[0]))
