"""Designs each policy's inputs, network and outputs, and refuses what the algorithm cannot do."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from sagemaker_rl.algorithms.catalogue import CATALOGUE
from sagemaker_rl.algorithms.networks import action_bounds
from sagemaker_rl.algorithms.networks.modules import SPLIT_CRITIC, default_conv_filters
from sagemaker_rl.algorithms.rllib import connectors, evaluation, multi_agent, scripted
from sagemaker_rl.algorithms.rllib.algorithm_settings import KEYS
from sagemaker_rl.algorithms.rllib.algorithm_spec import AlgorithmSpec, PolicyDesign
from sagemaker_rl.algorithms.rllib.callbacks import check_callbacks
from sagemaker_rl.algorithms.rllib.guarded_learner import EPOCH_KEYS
from sagemaker_rl.algorithms.rllib.old_stack import model_v2
from sagemaker_rl.config.layer import SCRIPT, Layer
from sagemaker_rl.config.merge import extend
from sagemaker_rl.config.placement import Placement
from sagemaker_rl.config.plan import Adjustment, Plan
from sagemaker_rl.config.schema import CONFIG, EVALUATION, MODEL, REPLAY, AlgorithmSchema
from sagemaker_rl.envs.adapter import SOLO, AgentSpaces
from sagemaker_rl.envs.held_wrappers import HOLDABLE, Held
from sagemaker_rl.envs.mask_sources import unapplied
from sagemaker_rl.envs.observation_encoding import ObservationEncoding, Style, is_pixels
from sagemaker_rl.envs.preprocess import Preprocessor
from sagemaker_rl.errors import SettingError, UserError
from sagemaker_rl.experience.batch import DEFAULT_POLICY
from sagemaker_rl.model import masks, spaces
from sagemaker_rl.model.actions import action_parts
from sagemaker_rl.model.manifest import expectation
from sagemaker_rl.model.spaces import MASK_KEY, Leaf
from sagemaker_rl.training.prepare import encoder_choice, env_preparation
from sagemaker_rl.training.prepare.env_probe import EnvProbe, creator_for
from sagemaker_rl.training.prepare.from_rllib_config import plain_experiment
from sagemaker_rl.training.prepare.precedent import Precedent

_ANY_SPACE = "PPO, APPO and IMPALA"
_DEFAULT_FILTER_CLIP = 10.0
# What the learners look up for each policy.
_KEYS_BY_POLICY = {
    "model_config",
    "gamma",
    "lambda",
    "lr",
    "actor_lr",
    "critic_lr",
    "alpha_lr",
    "grad_clip",
    "grad_clip_by",
    "clip_param",
    "vf_clip_param",
    "vf_loss_coeff",
    "entropy_coeff",
    "use_kl_loss",
    "kl_coeff",
    "kl_target",
    "tau",
    "target_network_update_freq",
    "td_error_loss_fn",
    "initial_alpha",
    "target_entropy",
    "use_critic",
}


def make_algorithm_spec(
    plan: Plan, placement: Placement, probe: EnvProbe, precedent: Precedent | None = None
) -> AlgorithmSpec:
    flattens_images = precedent is not None and precedent.flattens_images
    plan = env_preparation.with_filter_for(probe.removed_wrappers, plan).noted(*probe.notices)
    _check_units_of_log(plan, probe, precedent)
    if probe.expected_wrappers:
        plan = plan.noted(expectation(probe.expected_wrappers))
    declared = multi_agent.declared_policies(plan)
    if probe.is_multi_agent:
        agent_policies = multi_agent.assign_agents(plan, probe.agents)
        mapping = multi_agent.declared_mapping(plan) or functools.partial(
            multi_agent.fixed_mapping, agent_policies
        )
    elif set(declared) - {DEFAULT_POLICY}:
        raise SettingError(
            f"`policies` is set, but the env {probe.creator.name} has a single agent.", "policies"
        )
    else:
        agent_policies = {SOLO: DEFAULT_POLICY}
        mapping = None
    if probe.is_multi_agent and set(declared) == {DEFAULT_POLICY}:
        raise SettingError(
            f"The one policy of a multi-agent env cannot be named '{DEFAULT_POLICY}'.", "policies"
        )

    names = list(dict.fromkeys([*declared, *agent_policies.values()]))
    rules = _scripted_policies(plan, names)
    plan = plan.adjusted(
        *evaluation.adjustments(plan),
        *action_bounds.adjustments(plan, probe.agents.values()),
        *multi_agent.check_policies_to_train(plan, names, rules),
    )
    plan = _with_usable_module_overrides(plan, names)
    if not probe.is_multi_agent and declared and (overrides := declared[DEFAULT_POLICY].config):
        # The only policy's settings are the job's.
        plan = _with_overrides(DEFAULT_POLICY, plan, overrides)
        declared = {}

    stock = connectors.stock_connectors(plan.option("env_to_module_connector"))
    filtered = plan.config.get("observation_filter") not in (None, "NoFilter")
    clip = stock.filter_clip or (_DEFAULT_FILTER_CLIP if filtered else None)
    designs: dict[str, PolicyDesign] = {}
    notices = [probe.creator.notice] if probe.creator.notice else []
    notices += check_callbacks(plan.config.get("callbacks"))
    for name in sorted(names, key=rules.__contains__):
        overrides = declared[name].config if name in declared else None
        own_plan = _with_overrides(name, plan, overrides) if overrides else plan
        agent = _spaces_of_policy(
            name, agent_policies, probe, multi_agent.spaces_of_spec(declared.get(name))
        )
        if name in rules and probe.preprocessors:
            raise SettingError(
                f"The scripted policy '{name}' would not get the env's own observations with "
                "`preprocess`. Preprocess them in the env.",
                "preprocess",
            )
        if name in rules:
            designs[name] = _scripted_design(plan, rules[name], agent, designs.values())
            continue
        style, model, module_spec = _network_settings(name, own_plan, stock.flattens)
        encoding = ObservationEncoding(
            agent,
            style,
            clip is not None,
            bool(model.get("conv_filters")),
            applies_mask=plan.option("use_action_mask") is not False,
        )
        _check_mask(name, encoding, probe.creator.preparation.held, precedent)
        design, remarks = _design(own_plan, encoding, model, module_spec, flattens_images)
        changed = {
            p[2]: s.value
            for p, s in own_plan.settings.items()
            if len(p) == 3 and plan.settings.get(p) is not s
        }
        designs[name] = replace(
            design,
            overrides=changed or None,
            preprocessor=_preprocessor_of(agent, probe),
            held=probe.creator.preparation.held,
        )
        notices += [*own_plan.notices[len(plan.notices) :], *remarks]
    is_recurrent = any(design.model_config.get("use_lstm") for design in designs.values())
    if (
        is_recurrent
        and "Prioritized" in plan.get(*REPLAY, "type", default="Prioritized")
        and plan.algorithm.family == "DQN"
    ):
        notice = "The replay buffer is uniform, because an LSTM learns from whole sequences."
        plan = plan.adjusted(
            Adjustment((*REPLAY, "type"), "EpisodeReplayBuffer", "use_lstm", notice)
        )
    other_env = plan.get(*EVALUATION, "env")
    evaluation_creator = None
    if other_env:
        preparation = replace(probe.creator.preparation, skips_present_wrappers=True)
        evaluation_creator = replace(creator_for(other_env), preparation=preparation)
    return AlgorithmSpec(
        plan.noted(*notices),
        placement,
        probe.creator,
        {name: designs[name] for name in names},
        agent_policies,
        mapping,
        clip,
        evaluation_creator,
        stock.has_others,
        most_agents_at_once=probe.most_at_once,
        removed_wrappers=probe.removed_wrappers,
        expected_wrappers=probe.expected_wrappers,
        silent_wrappers=probe.silent_wrappers,
    )


def _check_units_of_log(plan: Plan, probe: EnvProbe, precedent: Precedent | None) -> None:
    """`evaluate --record` writes what the raw env takes, and a worker what the wrapped one does."""
    earlier = {own["name"] for own in precedent.setup.wrappers} if precedent else set()
    names = {own.name for own in probe.creator.preparation.wrappers} & HOLDABLE - earlier
    if names and plan.algorithm.learns_from_logged_data:
        raise SettingError(
            f"`env_wrappers` has {min(names)}, which is not applied to logged data. If the log has "
            "the raw env's observations and actions, leave it out. If it has the wrapped env's, "
            "wrap the env in its creator.",
            "env_wrappers",
        )


def _check_mask(
    policy: str, encoding: ObservationEncoding, held: Held, precedent: Precedent | None
) -> None:
    """One that the observation holds is applied, or the job is refused."""
    agent = encoding.agent
    needed = masks.size_for(agent.action)
    if encoding.style is not Style.DEFAULT or not needed:
        return
    named = dict(masks.named_like_masks(held.raw_observation_space(agent.observation)))
    at_top = named.get((MASK_KEY,))
    if encoding.applies_mask and at_top and at_top.size != needed:
        raise unapplied(
            f"The observation's '{MASK_KEY}' has {at_top.size} entries, but there are {needed} "
            "actions. It needs a 1 (allowed) or a 0 for each, and none for a real number."
        )
    if encoding.applies_mask and named and not encoding.mask_path:
        name = "observation" + "".join(f"[{key!r}]" for key in next(iter(named)))
        raise unapplied(
            f"{name} must be one array of {needed} entries, the only one of its name, and no "
            "wrapper may flatten it or leave it out."
        )
    if precedent is None:
        return
    # The first release applied one only at the top, and only to an action of choices alone.
    has_real_part = any(leaf.kind == "box" for _, leaf in spaces.leaves(agent.action))
    was_masked = encoding.mask_path == (MASK_KEY,) and not has_real_part
    was_masked = precedent.masked.get(policy, was_masked)
    if encoding.mask_path and not was_masked:
        raise unapplied("The checkpoint took it as an input, so train afresh.")
    if was_masked and not encoding.applies_mask:
        raise SettingError(
            "The checkpoint was trained with its action mask, so it cannot go on without. Leave "
            "`use_action_mask` out, or train afresh.",
            "use_action_mask",
        )


def _preprocessor_of(agent: AgentSpaces, probe: EnvProbe) -> Preprocessor | None:
    alike = [own for name, own in probe.preprocessors.items() if probe.agents[name] is agent]
    if probe.preprocessors and not alike:
        raise SettingError(
            "With `preprocess`, every policy must play an agent of the env.", "preprocess"
        )
    return alike[0] if alike else None


def _scripted_policies(plan: Plan, names: list[str]) -> dict[str, Any]:
    """The user's `RLModuleSpec` of each."""
    specs = {name: scripted.module_spec_of(plan.option("rl_module_spec"), name) for name in names}
    rules = {name: spec for name, spec in specs.items() if scripted.is_scripted(spec)}
    if len(rules) == len(names):
        raise SettingError(
            "No module in `rl_module_spec` is a TorchRLModule, so nothing could learn.",
            "rl_module_spec",
        )
    return rules


def _scripted_design(
    plan: Plan, spec: Any, agent: AgentSpaces, others: Iterable[PolicyDesign]
) -> PolicyDesign:
    """It shares the encoding of a network that could play the same agent."""
    alike = (own.encoding for own in others if own.encoding.agent.summary() == agent.summary())
    encoding = replace(next(alike, ObservationEncoding(agent, Style.FLAT)), agent=agent)
    actions = action_parts(
        agent.action, plan.option("normalize_actions"), plan.option("clip_actions")
    )
    return PolicyDesign(encoding, actions, {}, spec, is_scripted=True)


def _keys_by_policy(plan: Plan) -> set[str]:
    return _KEYS_BY_POLICY | set(() if plan.algorithm.fills_a_buffer_first else EPOCH_KEYS)


def _with_usable_module_overrides(plan: Plan, names: list[str]) -> Plan:
    """A learner of the user's own may look any setting up by policy."""
    plan = plan.noted(*multi_agent.check_overridden_names(plan, names))
    usable = _keys_by_policy(plan) - {"model_config"}
    prefix = (*CONFIG, multi_agent.OVERRIDES)
    dropped = {
        path: f"`{path[4]}` of the policy '{path[3]}'"
        for path in plan.settings
        if path[:3] == prefix and len(path) > 4 and KEYS.get(path[4], path[4]) not in usable
    }
    if plan.option("learner_class") or plan.algorithm.name != plan.algorithm.built_in:
        return plan
    # RLlib may still read one that we do not know of, so only those that we would act on are taken
    # out.
    settings = {
        path: s
        for path, s in plan.settings.items()
        if not (path in dropped and path[4] in EPOCH_KEYS)
    }
    notices = (
        f"Warning: {what} in `{multi_agent.OVERRIDES}` is not among the settings that a policy "
        "can have to itself."
        for what in dict.fromkeys(dropped.values())
    )
    return replace(plan, settings=settings).noted(*notices)


def _with_overrides(name: str, plan: Plan, overrides: Any) -> Plan:
    config = plain_experiment({"training": {"config": overrides}})["training"]["config"]
    own = extend(plan, Layer(SCRIPT, ((CONFIG, config),)))
    changed = {
        path: setting
        for path, setting in own.settings.items()
        if plan.settings.get(path) is not setting
    }
    usable = {
        path: setting for path, setting in changed.items() if path[2] in _keys_by_policy(plan)
    }
    notices = [
        f"Dropped `{setting.spelled[-1]}` of the policy '{name}': it can be set only for all "
        "policies together."
        for path, setting in changed.items()
        if path not in usable
    ]
    return replace(own, settings={**plan.settings, **usable}).noted(*notices)


def _spaces_of_policy(
    name: str, agent_policies: Any, probe: EnvProbe, declared: AgentSpaces | None
) -> AgentSpaces:
    own = [probe.agents[agent] for agent, policy in agent_policies.items() if policy == name]
    if declared and not own:  # The env's own may have a mask or origins, which this policy needs.
        raw = spaces.summary(declared.observation), spaces.summary(declared.action)
        alike = (
            agent
            for agent in probe.agents.values()
            if (spaces.summary(masks.own_space(agent.observation)), spaces.summary(agent.action))
            == raw
        )
        if like := next(alike, None):
            declared = replace(declared, observation=like.observation)
    candidates = own or ([declared] if declared else list(probe.agents.values()))
    summaries = list(dict.fromkeys(candidate.summary() for candidate in candidates))
    if len(summaries) > 1:
        raise UserError(
            f"The policy '{name}' would have to take both {summaries[0]}, and {summaries[1]}. "
            "Map agents with different spaces to different policies."
        )
    if own and len({str(agent.action.to_json()) for agent in own}) > 1:
        raise UserError(
            f"The agents of the policy '{name}' have different action bounds. Give each its own "
            "policy."
        )
    return candidates[0]


def _network_settings(name: str, plan: Plan, flat: bool) -> tuple[Style, dict[str, Any], Any]:
    """Also gives the policy's `model_config`, and the user's `RLModuleSpec` if it has own code."""
    model = plan.section(*MODEL)
    spec = scripted.module_spec_of(plan.option("rl_module_spec"), name)
    if spec is not None:
        model |= spec._get_model_config()
        # Hyperparameters must win over the spec's own `model_config`.
        for path, setting in plan.settings.items():
            if path[:-1] == MODEL and setting.source != SCRIPT:
                model[path[-1]] = setting.value
    if model.get("custom_model"):
        if model.get("encoder"):
            raise SettingError("Set `encoder` or `custom_model`, and not both.", "encoder")
        model["custom_model"] = model_v2.model_class(model["custom_model"], plan.algorithm.family)
        return Style.MODEL_V2, model, spec
    if spec is not None and env_preparation.is_own_module(spec):
        return Style.FLAT if flat else Style.RAW, model, spec
    return Style.DEFAULT, model, None


def _design(
    plan: Plan,
    encoding: ObservationEncoding,
    model: dict[str, Any],
    module_spec: Any,
    flattens_images: bool,
) -> tuple[PolicyDesign, list[str]]:
    action = encoding.agent.action
    actions = action_parts(action, plan.option("normalize_actions"), plan.option("clip_actions"))
    _check_algorithm_can(plan.algorithm, encoding, model)
    notices = action_bounds.check(plan.algorithm, actions)
    if model.get("use_lstm") or encoding.style is Style.MODEL_V2:
        model.setdefault("max_seq_len", plan.algorithm.model_defaults["max_seq_len"])
    if encoding.style is not Style.DEFAULT:
        if plan.option("noisy"):
            message = "`noisy` needs the default network. Leave it out, or the custom model."
            raise SettingError(message, "noisy")
        return PolicyDesign(encoding, actions, model, module_spec), notices

    encoder = None
    if model.get("encoder"):
        encoding = replace(encoding, has_encoder=True)
        encoder = encoder_choice.users_encoder(model, encoding)
    elif encoding.has_nested_images and not flattens_images:
        encoding = replace(encoding, has_encoder=True)
        encoder = encoder_choice.image_encoder({**plan.algorithm.model_defaults, **model}, encoding)
    elif encoding.has_nested_images:
        notices.append("As in the checkpoint, the images are flattened and get no convolutions.")
    elif encoding.image_shape:
        filters = model.get("conv_filters")
        model["conv_filters"] = filters or default_conv_filters(encoding.image_shape)
    elif any(is_pixels(leaf) and len(leaf.shape) > 1 for leaf in encoding.leaves):
        notices.append(
            "The observation's image is too small for the default convolutions, so it is "
            "flattened. Set `conv_filters` to give it some."
        )
    if model.get("free_log_std") and not (isinstance(action, Leaf) and action.kind == "box"):
        model["free_log_std"] = False
    model["action_mask_size"] = encoding.mask_size
    if any(key.startswith("fusionnet_") for key in model):
        model[SPLIT_CRITIC] = True
    return PolicyDesign(encoding, actions, model, encoder=encoder), notices


def _check_algorithm_can(
    algorithm: AlgorithmSchema, encoding: ObservationEncoding, model: dict[str, Any]
) -> None:
    action = encoding.agent.action
    name = algorithm.built_in
    kinds = CATALOGUE[algorithm.built_in].action_kinds
    kind = action.kind if isinstance(action, Leaf) else None
    if kinds and kind not in kinds:
        able = f"SAC, {_ANY_SPACE}" if kind == "box" else _ANY_SPACE
        able = "BC and MARWIL" if algorithm.learns_from_logged_data else able
        raise UserError(
            f"{name} cannot take the action space {spaces.summary(action)}. {able} can."
        )
    if algorithm.family == "SAC" and model.get("use_lstm"):
        raise SettingError(
            f"{name} cannot train a recurrent policy (`use_lstm`). DQN, {_ANY_SPACE} can.",
            "use_lstm",
        )
    if {"critic_hiddens", "critic_activation"} & set(model):
        is_split = encoding.image_shape or any(key.startswith("fusionnet_") for key in model)
        if kind != "box" or (is_split and not model.get("encoder")):
            raise SettingError(
                "The critic's own layers cannot be set with discrete actions, an image or a "
                "fusionnet. Leave them out."
            )
