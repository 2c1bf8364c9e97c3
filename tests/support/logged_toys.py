"""Small problems whose best actions and exact values are known, as logged data."""

import numpy as np

from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.experience.logged.episodes import Episodes
from sagemaker_rl.experience.logged.layout import choices_from
from sagemaker_rl.experience.logged.recording import Recorder
from sagemaker_rl.experience.logged.source import Source
from sagemaker_rl.model.spaces import Leaf, read

HEADER = "episode_id,state_feature_0,action,reward,all_action_probabilities\n"
# In state 0, action 1 pays nothing and leads to state 1. Every other step ends the episode.
DETOUR_REWARDS = np.array([[1.0, 0.0, 0.0], [0.0, 5.0, 8.0]])
DETOUR_LOGGED = np.array([[0.55, 0.4, 0.05], [0.55, 0.4, 0.05]])


def detour_value(policy, gamma):
    expected = (policy * DETOUR_REWARDS).sum(axis=1)
    return expected[0] + policy[0, 1] * gamma * expected[1]


def write_detour(path, episodes=4000, with_probabilities=True):
    random = np.random.default_rng(0)
    lines = [HEADER]
    for episode in range(episodes):
        for state in (0, 1):
            action = random.choice(3, p=DETOUR_LOGGED[state])
            shares = f'"{DETOUR_LOGGED[state].tolist()}"' if with_probabilities else ""
            lines.append(f"{episode},{state},{action},{DETOUR_REWARDS[state, action]},{shares}\n")
            if action != 1:
                break
    path.write_text("".join(lines))
    return path


def box(low, high, size=1):
    return Leaf("box", "float32", np.full(size, float(low)), np.full(size, float(high)))


def choice(count):
    return Leaf("discrete", "int64", np.array(0.0), np.array(count - 1.0))


def record_aiming(folder, spread):
    """One-step episodes with actions from -2 to 4. The best is 1 more than the observation."""
    random = np.random.default_rng(0)
    recorder = Recorder(folder, box(-1, 1), box(-2, 4))
    for _ in range(2000):
        seen = random.uniform(-1, 1, 1).astype(np.float32)
        action = (
            random.uniform(-2, 4, 1)
            if spread is None
            else (seen + 1 + spread * random.normal()).clip(-2, 4)
        )
        recorder.add(
            [seen], action, -5 * abs(action - seen - 1).item(), True, False, [seen], None, None
        )
    recorder.close()
    return folder


def record_noise(folder, env_class, episodes=12):
    env = env_class()
    env.action_space.seed(0)
    agent = AgentSpaces.from_gym(env.observation_space, env.action_space)
    recorder = Recorder(folder, agent.observation, agent.action)
    for episode in range(episodes):
        seen = env.reset(seed=episode)[0]
        ends = ()
        while not any(ends):
            mask = (
                seen["action_mask"]
                if isinstance(seen, dict) and seen["action_mask"].any()
                else None
            )
            action = env.action_space.sample(mask)
            before = read(agent.observation, seen)
            seen, reward, *ends, _ = env.step(action)
            recorder.add(before, action, reward, *ends, read(agent.observation, seen), -1.0, None)
    recorder.close()
    return folder


def episodes_at(location, agent=None, **columns):
    source = Source.at(location, agent, choices_from(columns))
    return Episodes.sorted_from(np.concatenate(list(source.chunks())))


def steps_at(location, agent=None):
    """The episode, the first leaf of the observation, the action, the reward and the action's
    probability.
    """
    episodes = episodes_at(location, agent)
    table = episodes.rows[episodes.steps]
    columns = (table["episode"], table["observation0"], table["action"], table["reward"])
    return list(
        zip(
            *(c.tolist() for c in (*columns, np.exp(table["log_probability"]).round(6))),
            strict=True,
        )
    )


def written(folder, content, name="log.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name
