"""One file for each algorithm, and the parts that they are given."""

from collections.abc import Callable
from typing import Any, Protocol

from tfq.algorithms.a2c.learner import A2C
from tfq.algorithms.dqn.learner import DQN
from tfq.algorithms.exploration import Explore
from tfq.algorithms.ppo.learner import PPO
from tfq.algorithms.sac.learner import SAC
from tfq.algorithms.td3.learner import TD3
from tfq.config.settings import Settings
from tfq.core.errors import UsageError
from tfq.core.naming import is_users_code
from tfq.core.seeding import Stream, integer_seed
from tfq.core.spec import EnvSpec
from tfq.envs.imports import import_callable
from tfq.nn.backend import tf
from tfq.nn.defaults import default_settings
from tfq.nn.network import seeded_initializers
from tfq.training.updater import Learns


class Agent(Learns, Protocol):
    variables: dict[str, Any]
    """Every TensorFlow variable that training changes, nested by name."""

    def explorer(self) -> Explore: ...


_AGENTS: dict[str, Callable[[Any, EnvSpec], Agent]] = {"dqn": DQN, "a2c": A2C, "ppo": PPO, "sac": SAC, "td3": TD3}


def make_agent(settings: Settings, spec: EnvSpec) -> Agent:
    if not tf.executing_eagerly():
        raise UsageError(
            "tfq needs TensorFlow's eager execution, and the script or the environment has switched it off, as "
            "tf.compat.v1.disable_eager_execution does. Build such a model inside `with tf.Graph().as_default()`."
        )
    with seeded_initializers(integer_seed(settings.seed, Stream.WEIGHTS)):
        if is_users_code(settings.encoder):
            # Out here, so that what its module sets stays set for the user, and reaches no network of ours.
            import_callable(settings.encoder)
        with default_settings():
            return _AGENTS[settings.algo](settings, spec)
