"""One file for each algorithm, and the parts that they are given."""

from collections.abc import Callable
from typing import Any, Protocol

from tfq.agents.a2c import A2C
from tfq.agents.dqn import DQN
from tfq.agents.exploration import Explore
from tfq.agents.ppo import PPO
from tfq.agents.sac import SAC
from tfq.agents.td3 import TD3
from tfq.config.settings import Settings
from tfq.envs.player import EnvSpec
from tfq.learner import Learns
from tfq.networks.network import seeded_initializers
from tfq.seeding import Stream, integer_seed


class Agent(Learns, Protocol):
    variables: dict[str, Any]
    """Every TensorFlow variable that training changes, nested by name."""

    def explorer(self) -> Explore: ...


_AGENTS: dict[str, Callable[[Any, EnvSpec], Agent]] = {"dqn": DQN, "a2c": A2C, "ppo": PPO, "sac": SAC, "td3": TD3}


def make_agent(settings: Settings, spec: EnvSpec) -> Agent:
    with seeded_initializers(integer_seed(settings.seed, Stream.WEIGHTS)):
        return _AGENTS[settings.algo](settings, spec)
