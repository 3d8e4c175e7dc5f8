"""An environment that has been made, in the surroundings that it needs, until it is closed."""

from collections.abc import Mapping
from typing import Any
from weakref import WeakValueDictionary

from tfq.envs.constructor_errors import misfit
from tfq.envs.factory import EnvRecipe
from tfq.envs.instances import layers_of
from tfq.envs.isolation.surroundings import Surroundings
from tfq.utils.errors import RunError, UnfitEnvironment

# Two users of one environment, as `lambda: env` gives, would step each other's episodes.
_open: WeakValueDictionary[int, "OpenedEnv"] = WeakValueDictionary()


class OpenedEnv:
    def __init__(self, recipe: EnvRecipe) -> None:
        self.surroundings = Surroundings(recipe.folder)
        with self.surroundings:
            self.env: Any = recipe.make()
        self._identity = id(getattr(self.env, "unwrapped", self.env))
        if _open.setdefault(self._identity, self) is not self:
            raise UnfitEnvironment(f"{recipe.name} must make a new environment on each call. It returned one in use.")

    def reset(self, seed: int | list[int]) -> tuple[Any, Mapping[str, Any]]:
        try:
            with self.surroundings:
                result = self.env.reset(seed=seed)
        except TypeError as error:
            inner = layers_of(self.env)[1:]
            if misfit(self.env.reset, seed=0) or any(misfit(each.reset, seed=0, options=None) for each in inner):
                raise RunError("reset() must take seed= and options=. This is the old gym API") from error
            raise
        if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping | None)):
            raise RunError("reset() must return (observation, info). The old gym API returned the observation alone")
        return result[0], result[1] or {}

    def close(self) -> None:
        _open.pop(self._identity, None)
        with self.surroundings:
            self.env.close()
