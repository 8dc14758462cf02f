"""Builds named, weighted rewards from what a user writes in a config or passes in Python."""

import inspect
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import entry_points
from typing import Any

from eros_extraction.errors import ErosError
from eros_extraction.plugins import import_function
from eros_rewards.builtin import BUILTIN, MeanClaimScore
from eros_rewards.defaults import DEFAULT_REWARDS

RewardSpec = str | Callable[..., Any] | Mapping[str, Any]

ENTRY_POINT_GROUP = "eros.rewards"
_BATCH_ARGUMENTS = {"prompts", "completions", "completion_ids", "completion_entities"}
_WITH_A_MODEL = ("claims", "all_claims", "full_claims", "supported_facts", "word_order")
_FORMS = "Write NAME, NAME=WEIGHT or, in YAML, {name: NAME, weight: WEIGHT, args: {...}, retries: N, timeout: S}."


@dataclass(frozen=True)
class Reward:
    """Holds a reward function in TRL's convention, with the name that it is logged under."""

    name: str
    function: Callable[..., Any]
    weight: float = 1.0
    retries: int = 0
    timeout: float | None = None
    """One try on one batch may take this many seconds."""

    @property
    def required(self) -> set[str]:
        """Return the names of the arguments that the function cannot do without."""
        parameters = inspect.signature(self.function).parameters.values()
        return {p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}

    @property
    def needs_references(self) -> bool:
        return bool(self.required & {"references", "reference_entities"})

    @property
    def checks_claims(self) -> bool:
        """Tell whether this is a claim reward, whose None means that the value is unknown, and not that it is moot."""
        return isinstance(self.function, MeanClaimScore)

    def accepts(self, argument: str) -> bool:
        parameters = inspect.signature(self.function).parameters
        # A column called `beta` must not replace the argument `beta` from the config.
        bound = self.function.keywords if isinstance(self.function, partial) else {}
        takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        return (takes_all or argument in parameters) and argument not in bound

    def __call__(self, inputs: Mapping[str, Any]) -> Any:
        """Call the function with the inputs that it accepts. Lists are copied, so that no reward disturbs the next."""
        return self.function(**{key: _copied(inputs[key]) for key in inputs if self.accepts(key)})


def listed(specs: Sequence[RewardSpec] | RewardSpec | None) -> list[RewardSpec]:
    """Return a list of specs, given a list, a single spec, or a mapping from names to weights."""
    if isinstance(specs, Mapping) and "name" not in specs:
        return [{"name": name, "weight": weight} for name, weight in specs.items()]
    return [specs] if isinstance(specs, str | Mapping) or callable(specs) else list(specs or ())


def with_defaults(specs: Sequence[RewardSpec] | RewardSpec, defaults: Sequence[str]) -> list[RewardSpec]:
    """Put `defaults` in place of the word `default`, except for any reward that `specs` name themselves."""
    specs = listed(specs)
    named = [spec.get("name") if isinstance(spec, Mapping) else str(spec).partition("=")[0] for spec in specs]
    others = [spec for spec in defaults if spec.partition("=")[0] not in named]
    return [each for spec in specs for each in (others if spec == "default" else [spec])]


def load_rewards(
    specs: Sequence[RewardSpec] | RewardSpec, entity_beta: float = 0.2, device: str | None = None
) -> list[Reward]:
    """Resolve each spec. Rewards that share a name are logged as NAME, NAME_2 and so on."""
    specs = with_defaults(specs, DEFAULT_REWARDS)
    if not specs:
        raise ErosError("rewards: the list is empty. Name at least one, as in --rewards rouge_l src_p.")
    defaults: dict[str, dict[str, Any]] = {name: {"device": device} for name in _WITH_A_MODEL}
    defaults["entity"] = {"beta": entity_beta}
    rewards = []
    seen = Counter[str]()
    for spec in specs:
        reward = _load(spec, defaults)
        seen[reward.name] += 1
        rewards.append(reward if seen[reward.name] == 1 else replace(reward, name=f"{reward.name}_{seen[reward.name]}"))
    return rewards


def _load(spec: RewardSpec, defaults: Mapping[str, Mapping[str, Any]]) -> Reward:
    """Build the reward of one spec. `defaults` maps a built-in reward's name to its default arguments."""
    if isinstance(spec, str):
        name, equals, weight = spec.rpartition("=")
        spec = {"name": name, "weight": weight} if equals else {"name": spec}
    elif callable(spec):
        spec = {"name": spec}
    if (
        not isinstance(spec, Mapping)
        or set(spec) - {"name", "weight", "args", "retries", "timeout"}
        or not (isinstance(spec.get("name"), str) or callable(spec.get("name")))
        or not isinstance(spec.get("args", {}), Mapping)
    ):
        raise ErosError(f"rewards: cannot read {spec!r}. {_FORMS}")
    target = spec["name"]
    args = dict(spec.get("args", {}))
    if isinstance(target, str):
        args = {**defaults.get(target, {}), **args}
        name = target.rpartition(":")[2]
        target = find_reward(target)
    else:
        name = getattr(getattr(target, "func", target), "__name__", type(target).__name__)
    retries = spec.get("retries", 0)
    timeout = spec.get("timeout")
    if type(retries) is not int or retries < 0:
        raise ErosError(f"reward {name}: retries is {retries!r}. Give a whole number, 0 or more.")
    if timeout is not None and not (type(timeout) in (int, float) and 0 < timeout < math.inf):
        raise ErosError(f"reward {name}: timeout is {timeout!r}. Give a number of seconds, above 0.")
    return Reward(name, _with_arguments(name, target, args), _weight(name, spec.get("weight", 1.0)), retries, timeout)


def find_reward(name: str) -> Callable[..., Any]:
    """Resolve `rouge_l`, an entry point's name, `file.py:function` or `package.module:function`."""
    if name in BUILTIN:
        return BUILTIN[name]
    if ":" in name[1:]:
        return import_function(name, "reward")
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name not in installed.names:
        raise ErosError(
            f"rewards: {name!r} is unknown. Use one of {', '.join([*BUILTIN, *sorted(installed.names)])}, "
            "or name your own as file.py:function or package.module:function."
        )
    try:
        return installed[name].load()
    except Exception as error:
        raise ErosError(f"reward {name}: importing it raised {type(error).__name__}: {error}") from error


def _weight(name: str, written: Any) -> float:
    try:
        if math.isfinite(float(written)):
            return float(written)
    except (TypeError, ValueError):
        pass
    raise ErosError(f"reward {name}: its weight {written!r} is not a finite number. {_FORMS}")


def _with_arguments(name: str, target: Callable[..., Any], args: dict[str, Any]) -> Callable[..., Any]:
    """Bind `args` to a reward function. Call a class, or a function that takes no batch, as a factory with `args`."""
    parameters = inspect.signature(target).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    if not inspect.isclass(target) and (_BATCH_ARGUMENTS & set(parameters) or (takes_any and not args)):
        unknown = set(args) - set(parameters)
        if unknown and (not takes_any or target.__module__ == "eros_rewards.builtin"):
            raise ErosError(f"reward {name}: it has no argument {', '.join(sorted(unknown))}. Check its args.")
        return partial(target, **args) if args else target
    advice = "Check its args. If it is a reward and not a factory, it must take (prompts, completions, **kwargs)."
    try:
        function = target(**args)
    except Exception as error:
        raise ErosError(f"reward {name}: building it raised {type(error).__name__}: {error}. {advice}") from error
    if not callable(function):
        raise ErosError(f"reward {name}: building it gave {function!r}, not a function. {advice}")
    return function


def _copied(value: Any) -> Any:
    return [_copied(item) for item in value] if isinstance(value, list) else value
