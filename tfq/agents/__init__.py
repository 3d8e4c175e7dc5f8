"""One file for each algorithm, and the parts that they are given."""

from collections.abc import Callable
from typing import Any, Protocol

from tfq.agents.a2c import A2C
from tfq.agents.dqn import DQN
from tfq.agents.exploration import Explore
from tfq.agents.ppo import PPO
from tfq.agents.sac import SAC
from tfq.agents.td3 import TD3
from tfq.backend import tf
from tfq.config.settings import Settings
from tfq.envs.imports import import_callable
from tfq.envs.player import EnvSpec
from tfq.errors import UsageError
from tfq.learner import Learns
from tfq.maths.defaults import default_settings
from tfq.networks.network import seeded_initializers
from tfq.seeding import Stream, integer_seed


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
        if ":" in settings.encoder:
            # Out here, so that what its module sets stays set for the user, and reaches no network of ours.
            import_callable(settings.encoder)
        with default_settings():
            return _AGENTS[settings.algo](settings, spec)
