"""From a name, a function or an instance to a Gymnasium environment."""

import importlib.util
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from typing import Any, cast

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from tfq.envs import atari
from tfq.envs.constructor_errors import explained, is_batched, is_team, parameters_of, require_env, takes
from tfq.envs.imports import folder_after_import, import_callable, import_module, without_module
from tfq.envs.instances import env_source, layers_of
from tfq.envs.isolation.surroundings import own_copy
from tfq.envs.plant import IDEAL, MAY_TURN_ILLEGAL, Plant
from tfq.spaces.sequence_spaces import NO_LISTS, ListOptions
from tfq.utils.arguments import Count, check_argument
from tfq.utils.errors import UsageError, suggestion
from tfq.utils.references import is_placeholder, named

EnvSource = str | Callable[..., gym.Env] | gym.Env
Wrapper = str | Callable[..., gym.Env]
WrapperEntry = Wrapper | Mapping[Any, Mapping[str, Any]]

WRAPPER_FORMS = (
    "must list wrappers as module:Class, or as {module:Class: {argument: value}}. "
    "From Python, the class itself or a function of the environment can stand for module:Class"
)
NUM_ENVS, SEED = "num_envs", "seed"
_TIME_LIMIT = "max_episode_steps"
_TAKEN_BY_MAKE = (_TIME_LIMIT, "disable_env_checker")


@dataclass(frozen=True)
class EnvRecipe:
    """All that is needed to build the same environment again, in any process."""

    env: EnvSource
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    wrappers: Sequence[WrapperEntry] = ()
    frame_stack: int = 1
    atari: bool = False
    # Whether a mask that turns up late is refused. A policy that has been trained without it can still be played.
    is_strict: bool = False
    # Whether a terminated step has to give its observation too.
    needs_final: bool = field(default=False, compare=False)
    lists: ListOptions = NO_LISTS
    plant: Plant = IDEAL
    # What a factory gets, if it has such an argument.
    num_envs: int = field(default=1, compare=False)
    # Whether an id stands for its vector class, though it may have a single one too.
    is_native: bool = False

    def __post_init__(self) -> None:
        # Two functions may have one placeholder, so a recipe holds and compares the functions themselves.
        object.__setattr__(self, "env", env_source(self.env))
        if not isinstance(self.wrappers, list | tuple):
            object.__setattr__(self, "wrappers", [self.wrappers])

    @property
    def name(self) -> str:
        return self.env if isinstance(self.env, str) else getattr(self.env, "__name__", repr(self.env))

    @property
    def references(self) -> list[str]:
        """The names of the user's code in it."""
        return references_in([self.env] if isinstance(self.env, str) else [], self.wrappers)

    @property
    def folder(self) -> str | None:
        """Where importing the environment's or a wrapper's module has left the working folder, if one has moved it."""
        source = self.resolve()
        entry_point = gym.spec(source).entry_point if isinstance(source, str) else None
        modules = [name.rpartition(":")[0] for name in (*self.references, entry_point) if isinstance(name, str)]
        with explained(self.name):
            return next(filter(None, [folder_after_import(module) for module in modules if module]), None)

    def takes(self, argument: str) -> bool:
        """Says whether the factory names this argument, and the user has left it to tfq."""
        source = self.resolve()
        if isinstance(source, str):
            return argument == NUM_ENVS and argument not in self.kwargs and self._means_vector_class(source)
        return argument in parameters_of(source) and argument not in self.kwargs

    def _means_vector_class(self, env_id: str) -> bool:
        return self.is_native or gym.spec(env_id).entry_point is None

    def make(self) -> gym.Env:
        if self.plant.action_delay and self.lists.choose_from:
            raise UsageError(f"action_delay cannot be combined with choose_from, since {MAY_TURN_ILLEGAL}.")
        return self.plant.build(self._make_with, self._usual_arguments()) if self.plant else self._make_wrapped()

    def _make_with(self, arguments: Mapping[str, float]) -> gym.Env:
        return replace(self, kwargs={**self.kwargs, **arguments}, plant=IDEAL).make()

    def _usual_arguments(self) -> dict[str, Any]:
        """Returns the given arguments, and the defaults of the others as far as they can be read."""
        creator: Any = self.resolve()
        given = dict(self.kwargs)
        # Making the environment will say what is wrong with it.
        with suppress(ImportError, AttributeError, TypeError, ValueError, gym.error.DependencyNotInstalled):
            if isinstance(creator, str):
                spec = gym.spec(creator)
                given = spec.kwargs | given
                creator = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
            return {name: each.default for name, each in inspect.signature(creator).parameters.items()} | given
        return given

    def _make_wrapped(self) -> gym.Env:
        env = self._make_bare()
        with ExitStack() as unless_wrapped:
            unless_wrapped.callback(env.close)
            if self.atari:
                if is_batched(env):
                    raise UsageError(f"{self.name} is batched, so it must shrink its own frames. Set atari=false.")
                env = atari.AtariProtocol(env)
            for entry in self.wrappers:
                reference, arguments = parts_of(entry)
                with explained(reference):
                    wrap = import_callable(reference)
                if is_team(env) and isinstance(wrap, type) and issubclass(wrap, gym.Wrapper):
                    raise UsageError(f"{reference} is a Gymnasium wrapper. A team needs one of PettingZoo's kind.")
                if is_batched(env) and isinstance(wrap, type) and issubclass(wrap, gym.Wrapper):
                    raise UsageError(f"{reference} wraps one copy. A batched environment needs a VectorWrapper.")
                with explained(reference, wrap, env, **arguments):
                    env = require_env(wrap(env, **own_copy(dict(arguments))), reference)
            unless_wrapped.pop_all()
        return env

    def _make_bare(self) -> gym.Env:
        source, kwargs = self.resolve(), own_copy(dict(self.kwargs))
        if self.takes(NUM_ENVS):
            kwargs[NUM_ENVS] = self.num_envs
        if not isinstance(source, str):
            if (
                NUM_ENVS in kwargs
                and self.takes(SEED)
                and parameters_of(source)[SEED].default is inspect.Parameter.empty
            ):
                kwargs[SEED] = 0
            return self._call(source, kwargs)
        if self._means_vector_class(source):
            with explained(self.name):
                return cast(gym.Env, gym.make_vec(source, vectorization_mode="vector_entry_point", **kwargs))
        if self.atari:
            kwargs = atari.emulator_kwargs(source) | kwargs
        spec = gym.spec(source)
        with explained(self.name):
            creator = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
        passed_on = {key: value for key, value in (spec.kwargs | kwargs).items() if key not in _TAKEN_BY_MAKE}
        with explained(self.name, creator, **passed_on):
            # tfq checks every step itself, so Gymnasium's checker would only add time.
            return gym.make(source, **{"disable_env_checker": True, **kwargs})

    def _call(self, factory: Callable[..., gym.Env], kwargs: dict[str, Any]) -> gym.Env:
        """`max_episode_steps` works as for a registered id, unless the factory has such a parameter itself."""
        limit = kwargs.pop(_TIME_LIMIT) if _TIME_LIMIT in kwargs and not takes(factory, _TIME_LIMIT) else None
        with explained(self.name, factory, **kwargs):
            env = require_env(factory(**kwargs), self.name)
        if limit is None:
            return env
        if kind := "a team" * is_team(env) or "a batched environment" * is_batched(env):
            env.close()
            raise UsageError(f"{self.name} does not take the argument {_TIME_LIMIT!r}, and {kind} needs its own limit.")
        return gym.wrappers.TimeLimit(env, check_argument(limit, _TIME_LIMIT, Count))

    def resolve(self) -> str | Callable[..., gym.Env]:
        """Imports what the name asks for, and returns a registered id or a factory."""
        if not isinstance(self.env, str):
            return cast(Callable[..., gym.Env], self.env)
        module, _, name = self.env.rpartition(":")
        if module:
            import_module(module)
        if module and name not in gym.registry and without_module(self.env) != name:
            return import_callable(self.env)
        if atari.is_atari(name):
            atari.register()
        if name not in gym.registry:
            raise UsageError(f"Unknown environment {name!r}.{_why_unknown(module, name)}")
        return name


def parts_of(entry: WrapperEntry) -> tuple[str, Mapping[str, Any]]:
    """A wrapper's name, and its arguments."""
    wrapper, arguments = next(iter(entry.items())) if isinstance(entry, Mapping) and len(entry) == 1 else (entry, {})
    if not ((isinstance(wrapper, str) or callable(wrapper)) and isinstance(arguments, Mapping)):
        raise UsageError(f"wrappers {WRAPPER_FORMS}. One is {entry!r:.80}.")
    return named(wrapper), arguments


def references_in(names: Iterable[str], wrappers: Iterable[WrapperEntry]) -> list[str]:
    """Returns what a worker has to find by name. An object without one travels inside its placeholder."""
    return [str(name) for name in (*names, *(parts_of(entry)[0] for entry in wrappers)) if not is_placeholder(name)]


def _why_unknown(module: str, name: str) -> str:
    if module:
        near = suggestion(name, (each for each, spec in gym.registry.items() if not _is_gymnasiums(spec)))
        return (
            f"{near} Importing {module} does not register it. If {module} has a function that registers its ids, call "
            f"that in a module of your own, say envs.py, and give envs:{name}."
        )
    game = name.rpartition("-v")[0]
    if atari.has_game(game):
        return (
            f" Name this Atari game as ALE/{game}-v5 or {game}NoFrameskip-v4, which get the Atari preprocessing. "
            f"ALE's old ids, which skip frames at random and get none, need their module: ale_py:{game}-v4."
        )
    package = name.partition("/")[0].lower()
    if "/" in name and package.isidentifier() and importlib.util.find_spec(package):
        return f" A package registers its ids when it is imported, so try {package}:{name}."
    return f"{suggestion(name, gym.registry)} Name your own, or a package's, as module:Id-v0 or module:factory."


def _is_gymnasiums(spec: Any) -> bool:
    return isinstance(spec.entry_point, str) and spec.entry_point.startswith("gymnasium.")


def has_time_limit(env: gym.Env) -> bool:
    if is_batched(env):
        # It stands in one of these places, of which the last is envpool's. There, the largest int32 means none.
        owners = env.unwrapped, env.spec, getattr(env.spec, "config", None)
        return any(0 < (getattr(each, _TIME_LIMIT, None) or 0) < 2**31 - 1 for each in owners)
    return any(isinstance(layer, gym.wrappers.TimeLimit) for layer in layers_of(env))
