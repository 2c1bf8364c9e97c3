"""`make docs`: writes the pages of the manual that are made from the code."""

from __future__ import annotations

import collections
import dataclasses
import importlib
import inspect
import json
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import typer

from sagemaker_rl.algorithms.catalogue import CATALOGUE
from sagemaker_rl.algorithms.rllib.algorithm_settings import config_defaults, find_algorithm
from sagemaker_rl.cli.main import app
from sagemaker_rl.config import declarations, legacy_keys, schema, value_types
from sagemaker_rl.config.conditions import Condition
from sagemaker_rl.evaluation import requirements
from sagemaker_rl.evaluation.results import Comparison
from sagemaker_rl.experiments.from_python import Result
from sagemaker_rl.model.policy import Policy

DOCS = Path(__file__).resolve().parent.parent / "docs"
_MODULES = ("", ".evaluation", ".algorithm_api", ".ray_launcher", ".sdk", ".errors")
_RETURNED = {"`train`": Result, "`load_policy`": Policy, "`Evaluation.baseline`": Comparison}
_MADE_FROM_CODE = "<!-- `make docs` writes this page from the code. -->\n"
_SETTINGS_START = """
# Settings

This page lists every setting with its default. [Configuration](../configuration.md) says how to
give them, and [Moving from 2019](../migration.md) has their old names. A setting with no link
means what it means in [RLlib](https://docs.ray.io/en/latest/rllib/algorithm-config.html).

The defaults are those of a named algorithm on a machine with four CPUs. [`auto`](../no-tuning.md)
chooses its own, and [a few follow the machine](../fast-path.md#runners-envs-and-threads). A job
that sets something to no effect is told so, with the reason in the last column.
"""
_NOT_ABOUT_SETTINGS = {"migration", "coach", "model-format", "performance", "tutorial", "report"}
_NOT_ABOUT_SETTINGS |= {"architecture", "development"}
_CPUS = 4
_NOT_IN_RLLIB = {"use_action_mask": True, "hindsight_ratio": 0.8, "vf_clip_by": "error"}
_NOT_IN_RLLIB |= {"observation_filter": "NoFilter", "reward_multiplier": 1.0}
Defaults = Mapping[str, Mapping[str, Any]]
"""By setting, its default under each algorithm that has it."""


def pages() -> dict[Path, str]:
    migration = (DOCS / "migration.md").read_text().partition("\n| Key under")[0]
    return {
        DOCS / "reference/settings.md": _MADE_FROM_CODE + settings_page(),
        DOCS / "reference/api.md": _MADE_FROM_CODE + api_page(),
        DOCS / "reference/commands.md": _MADE_FROM_CODE + commands_page(),
        DOCS / "migration.md": f"{migration}\n{legacy_keys.markdown_table()}\n",
    }


def settings_page() -> str:
    training = {
        key: dict.fromkeys(CATALOGUE, schema.TRAINING_DEFAULTS.get(key))
        for key in declarations.TRAINING
    }
    training["run"] = dict.fromkeys(CATALOGUE, "auto")
    training["checkpoint_score_order"] = dict.fromkeys(CATALOGUE, "max")
    launcher = {
        key: dict.fromkeys(CATALOGUE, value)
        for key, value in dataclasses.asdict(schema.LauncherSettings()).items()
    }
    launcher["test_episodes"] = dict.fromkeys(CATALOGUE, requirements.DEFAULT_EPISODES)
    config, model, replay = _defaults_by_algorithm()
    tables = {
        "`training`": _table(training, declarations.TRAINING),
        "`launcher`": _table(launcher, declarations.LAUNCHER),
        "`training.config`": _table(config, declarations.CONFIG),
        "`training.config.model`": _table(model, declarations.MODEL | declarations.CRITIC_MODEL),
        "`training.config.replay_buffer_config`": _table(replay, declarations.REPLAY),
    }
    return _SETTINGS_START + "".join(f"\n## {name}\n\n{text}\n" for name, text in tables.items())


def _defaults_by_algorithm() -> tuple[Defaults, Defaults, Defaults]:
    config, model, replay = (collections.defaultdict(dict) for _ in range(3))
    for name in CATALOGUE:
        algorithm = find_algorithm(name)
        ours = config_defaults(algorithm, _CPUS)
        for key, kind in schema.config_kinds(algorithm).items():
            unset = _NOT_IN_RLLIB.get(key, False if kind is value_types.boolean else None)
            config[key][name] = ours.get((key,), algorithm.defaults.get(key, unset))
        for key in schema.model_kinds(algorithm):
            model[key][name] = ours.get(("model_config", key), algorithm.model_defaults.get(key))
        for key, value in (algorithm.defaults.get("replay_buffer_config") or {}).items():
            if key in declarations.REPLAY:
                replay[key][name] = value
    for section in ("model_config", "replay_buffer_config"):
        config.pop(section, None)
    return config, model, replay


def _table(defaults: Defaults, declared: declarations.Table) -> str:
    rows = ["| Setting | Takes | Default | Algorithms | Has no effect where |", "|---" * 5 + "|"]
    for key in sorted(defaults):
        declaration = declared.get(key)
        conditions = declaration.conditions if declaration else ()
        by_algorithm = {
            name: value for name, value in defaults[key].items() if _may_hold(conditions, name)
        }
        by_default = collections.defaultdict(list)
        for name, value in by_algorithm.items():
            by_default["none" if value is None else f"`{json.dumps(value)}`"].append(name)
        usual, *others = sorted(by_default, key=lambda text: -len(by_default[text])) or [""]
        exceptions = [f"{text} for {', '.join(by_default[text])}" for text in others]
        reasons = [own.reason for own in conditions if _holds_for(own, "PPO") is None]
        cells = [
            _linked(key),
            _expected(declaration.kind) if declaration else "",
            "; ".join([usual, *exceptions]),
            _algorithms_in_words(list(by_algorithm)),
            "; ".join(reasons).replace("{name}", "the algorithm"),
        ]
        rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows)


def _may_hold(conditions: tuple[Condition, ...], algorithm: str) -> bool:
    return all(_holds_for(own, algorithm) is not False for own in conditions)


def _holds_for(condition: Condition, algorithm: str) -> bool | None:
    """None if it depends on more than the algorithm."""
    job = collections.namedtuple("job", "algorithm family")(algorithm, CATALOGUE[algorithm].family)
    try:
        return bool(condition.holds(job))
    except AttributeError:
        return None


def _algorithms_in_words(names: list[str]) -> str:
    others = [name for name in CATALOGUE if name not in names]
    if not names or not others:
        return "All" if names else "None"
    return f"All but {', '.join(others)}" if len(others) < len(names) else ", ".join(names)


def _expected(kind: value_types.Kind) -> str:
    """Each kind says what it takes when it is given something else."""
    try:
        kind(object())
    except value_types.WrongValue as problem:
        return re.sub(r"[\[{].*[\]}]", r"`\g<0>`", problem.expected)
    return ""


def _linked(key: str) -> str:
    """To the page that says most about it."""
    mention = re.compile(rf"`(model\.|rl\.launcher\.)?{re.escape(key)}`")
    counts = {
        page.name: len(mention.findall(page.read_text()))
        for page in sorted(DOCS.glob("*.md"))
        if page.stem not in _NOT_ABOUT_SETTINGS
    }
    best = max(counts, key=counts.__getitem__)
    return f"[`{key}`](../{best})" if counts[best] else f"`{key}`"


def api_page() -> str:
    lines = ["", "# Python API", "", "These names keep working in every release.", ""]
    for suffix in _MODULES:
        module = importlib.import_module(f"sagemaker_rl{suffix}")
        lines += [f"## `{module.__name__}`", ""]
        for name in module.__all__:
            if callable(value := getattr(module, name)):
                lines += _entry(name, value)
    for giver, kind in _RETURNED.items():
        lines += [f"## What {giver} gives", "", *_members(kind)]
    return "\n".join(lines)


def _entry(name: str, value: Callable[..., Any]) -> Iterator[str]:
    yield from (f"### `{name}`", "")
    if not isinstance(value, type):
        yield from ("```text", _signature(name, value), "```", "")
    if value.__doc__ and not value.__doc__.startswith(f"{name}("):
        yield from (inspect.cleandoc(value.__doc__), "")
    if isinstance(value, type):
        yield from _members(value)


def _members(kind: type) -> Iterator[str]:
    source = inspect.getsource(kind)
    items = []
    for name, annotation in vars(kind).get("__annotations__", {}).items():
        described = re.search(rf'(?m)^    {name}: .*\n    """([^"]+)"""', source)
        items.append((name, f"{name}: {annotation}", described and described[1]))
    for name, member in vars(kind).items():
        if inspect.isfunction(member):
            items.append((name, _signature(name, member), member.__doc__))
        elif hasattr(member, "__get__") and not isinstance(member, classmethod):
            items.append((name, name, member.__doc__))
    lines = [
        f"- `{text}`{': ' + ' '.join(meaning.split()) if meaning else ''}"
        for name, text, meaning in items
        if not name.startswith("_")
    ]
    if lines:
        yield from (*lines, "")


def _signature(name: str, function: Callable[..., Any]) -> str:
    parameters = [
        own.replace(annotation=own.empty)
        for own in inspect.signature(function).parameters.values()
        if own.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}"


def commands_page() -> str:
    lines = ["", "# Commands", ""]
    for name, command in typer.main.get_command(app).commands.items():
        arguments = [own.metavar for own in command.params if not own.opts[0].startswith("-")]
        lines += [
            f"## `{name}`",
            "",
            "```text",
            " ".join(["sagemaker-rl", name, *arguments]),
            "```",
        ]
        lines += ["", inspect.cleandoc(command.help), ""]
        if command.params:
            lines += ["| Argument | Meaning |", "|---|---|", *map(_row_of, command.params), ""]
    return "\n".join(lines)


def _row_of(parameter: Any) -> str:
    flag = parameter.opts[0] if parameter.opts[0].startswith("-") else None
    meaning = re.sub(r"\[default: (.*)\]", r"By default, \1.", parameter.help)
    if parameter.default:
        meaning += f" By default, {parameter.default}."
    if parameter.envvar:
        meaning += f" The variable `{parameter.envvar}` also sets it."
    return f"| `{' '.join(filter(None, [flag, parameter.metavar]))}` | {meaning} |"


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
