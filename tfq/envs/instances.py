"""An environment that the user has made already. Only copies of it are played."""

import io
import logging
from contextlib import closing, suppress
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium.utils import EzPickle

from tfq.envs.constructor_errors import is_batched, is_team
from tfq.envs.isolation.surroundings import Surroundings
from tfq.utils.errors import UnfitEnvironment, UsageError
from tfq.utils.references import Named, Snapshot, is_placeholder, label_of, placeholder, reduction, reference_to

log = logging.getLogger(__name__)

FUNCTION = placeholder("function")
# These open their window and clock at the next `render` if they have none.
_REOPENS_ITS_WINDOW = ("gymnasium.envs.classic_control.", "gymnasium.envs.box2d.")


def layers_of(env: gym.Env) -> list[gym.Env]:
    """Its wrappers from the outermost in, and last the environment itself."""
    return [env, *layers_of(env.env)] if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper) else [env]


def named_env(env: Any) -> str:
    """An id or a factory's name stays as it is, and an instance that is just what its id makes becomes that id."""
    if isinstance(env, str):
        return env
    if is_batched(env):
        raise UnfitEnvironment("For a batched environment, pass the function that makes it. Evaluation needs one too.")
    if isinstance(env, gym.Env):
        copies = CopyFactory(env)
        return copies.plain_id() or copies.named()
    if isinstance(env, CopyFactory):
        return env.named()
    if not callable(env):
        kind = f"{type(env).__module__}.{type(env).__name__}".removeprefix("builtins.")
        raise UnfitEnvironment(
            f"An environment must be an id, one gymnasium.Env, or a function that makes one, not a {kind}."
            + " For a team, pass the function that makes it." * is_team(env)
        )
    return Named(reference_to(env) or FUNCTION, env)


def env_source(env: Any) -> Any:
    """An id, or what to call for a new environment."""
    source = env if callable(env) and not isinstance(env, gym.Env) else named_env(env)
    if isinstance(source, Named):
        return source.target
    if is_placeholder(source):
        raise UsageError(f"The environment {source} has no importable name. Pass it again from Python.")
    return source


class CopyFactory:
    """A factory for the environment as it is now, with its wrappers and its changed attributes."""

    def __init__(self, env: gym.Env) -> None:
        self.__name__ = placeholder(label_of(env.unwrapped))
        self._render_mode, self._id = env.render_mode, getattr(env.unwrapped.spec, "id", None)
        try:
            self._snapshot = Snapshot(env)
            self._rebuilt = _rebuilt_parts(env)
        # Pickling runs the code of whatever the environment holds.
        except Exception as error:
            raise self._uncopyable(error) from error
        if self._rebuilt:
            log.warning(
                f"Each copy of {self.__name__} gets a new {' and '.join(self._rebuilt)} from the constructor, so a "
                "change made inside that is lost, and no preset applies. To avoid both, pass an id or a function."
            )

    def named(self) -> Named:
        return Named(self.__name__, self)

    def __call__(self, **arguments: Any) -> gym.Env:
        if others := [key for key, value in arguments.items() if (key, value) != ("render_mode", self._render_mode)]:
            raise UsageError(
                f"{self.__name__} is made already, so it cannot take {others[0]}={arguments[others[0]]!r:.80}. "
                "Make it with that argument, or pass an id or a function."
            )
        try:
            return self._snapshot.copy()
        except Exception as error:
            raise self._uncopyable(error) from error

    def _uncopyable(self, error: Exception) -> UnfitEnvironment:
        return UnfitEnvironment(
            f"{self.__name__} cannot be copied ({type(error).__name__}: {error}). Pass a function that makes a new "
            "one on each call. If only one may exist, pass `lambda: env`, with n_envs=1 and eval_freq=0."
        )

    def plain_id(self) -> str | None:
        """Its id, if that makes the very same: now, or after a reset, which undoes what playing has changed."""
        if self._id in gym.registry and not self._rebuilt:
            # Whatever fails here leaves the question open, and then it is not the id.
            with suppress(Exception), Surroundings(), closing(self()) as ours:
                if _bytes(ours.unwrapped.spec.kwargs) != _bytes(gym.spec(self._id).kwargs):  # type: ignore[union-attr]
                    return None
                with closing(gym.make(self._id)) as fresh:
                    if ours.has_wrapper_attr("has_reset") and ours.get_wrapper_attr("has_reset"):
                        ours.reset(seed=0)
                        fresh.reset(seed=0)
                    return self._id if _contents(ours) == _contents(fresh) else None
        return None


@reduction.register(gym.Env)
def _whole(env: gym.Env) -> Any:
    """`EzPickle` keeps only the constructor's arguments, so here the attributes are set again afterwards."""
    if _is_rebuilt(env):
        # Gymnasium has no public names for them.
        made_with = type(env), env._ezpickle_args, env._ezpickle_kwargs  # type: ignore[attr-defined]  # noqa: SLF001
        return _construct, made_with, _state(env), None, None, _restore
    if type(env).__module__.startswith(_REOPENS_ITS_WINDOW):
        return object.__new__, (type(env),), _attributes(env)
    return NotImplemented


def _is_rebuilt(env: gym.Env) -> bool:
    return type(env).__getstate__ is EzPickle.__getstate__


def _construct(kind: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> gym.Env:
    return kind(*args, **kwargs)


def _attributes(env: gym.Env) -> dict[str, Any]:
    reopens = type(env).__module__.startswith(_REOPENS_ITS_WINDOW)
    return {
        name: None if reopens and _comes_from("pygame", value) else value
        for name, value in vars(env).items()
        if name != "_cached_spec"
    }


def _state(env: gym.Env) -> tuple[dict[str, Any], dict[str, dict[str, Any]], dict[str, type]]:
    """The attributes that can be copied, what can be set on Box2D's objects, and the kinds of the rest."""
    attributes, properties, native = {}, {}, {}
    for name, value in _attributes(env).items():
        if _can_copy(value, env):
            attributes[name] = value
        elif _comes_from("Box2D", value):
            properties[name] = _box2d_properties(value)
        elif not (isinstance(value, list) and all(_comes_from("Box2D", each) for each in value)):
            native[name] = type(value)
    return attributes, properties, native


def _restore(env: gym.Env, state: tuple[dict[str, Any], dict[str, dict[str, Any]], dict[str, type]]) -> None:
    attributes, properties, native = state
    for name, kind in native.items():
        if type(vars(env).get(name)) is not kind:
            raise TypeError(f"its {name}, a {kind.__name__}, can neither be pickled nor comes from the constructor")
    # What the constructor has not made is a body of the last episode.
    for name in (name for name in properties if vars(env).get(name) is not None):
        for key, value in properties[name].items():
            setattr(vars(env)[name], key, value)
    vars(env).update(attributes)


def _rebuilt_parts(env: gym.Env) -> list[str]:
    return [name for layer in layers_of(env) if _is_rebuilt(layer) for name in _state(layer)[2]]


def _can_copy(value: Any, owner: gym.Env) -> bool:
    try:
        Snapshot(value, owner)
    except Exception:
        return False
    return True


def _comes_from(package: str, value: Any) -> bool:
    return any(kind.__module__.partition(".")[0] == package for kind in type(value).__mro__)


def _box2d_properties(part: Any) -> dict[str, Any]:
    """Such as a world's gravity, or a fixture's friction."""
    names = (name for name in dir(type(part)) if getattr(getattr(type(part), name), "fset", None) and name != "thisown")
    values = {name: getattr(part, name) for name in names}
    plain = {name: value for name, value in values.items() if isinstance(value, int | float)}
    return plain | {name: tuple(value) for name, value in values.items() if type(value).__name__ == "b2Vec2"}


def _contents(env: gym.Env) -> list[bytes]:
    contents = []
    for layer in layers_of(env):
        attributes, *rest = _state(layer) if _is_rebuilt(layer) else (_attributes(layer),)
        # Gymnasium's checker changes nothing, unless a method of it has been replaced.
        if type(layer) is not gym.wrappers.PassiveEnvChecker or any(map(callable, attributes.values())):
            if isinstance(layer, gym.Wrapper):
                del attributes["env"]
            contents.append(_bytes((type(layer), sorted(attributes.items()), rest)))
    return contents


class _Comparable(cloudpickle.Pickler):
    def persistent_id(self, value: Any) -> Any:
        return id(value) if isinstance(value, type) else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, gym.Space):
            # Drawing an action from a space does not change the environment.
            return type(value), (), vars(value) | {"_np_random": None}
        return super().reducer_override(value)


def _bytes(value: Any) -> bytes:
    pickler = _Comparable(file := io.BytesIO())
    # Without its memo, a pickle depends on values alone, and not on which of them are one object.
    pickler.fast = True
    pickler.dump(value)
    return file.getvalue()
