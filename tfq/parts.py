"""The public parts of an algorithm. This loads TensorFlow.

`docs/reference/algorithm-interface.md` says what each promises.
"""

from tfq.algorithms.a2c import A2C
from tfq.algorithms.a2c.learner import A2CLearner
from tfq.algorithms.base import ReplayAlgorithm, RolloutAlgorithm
from tfq.algorithms.common.exploration import EpsilonGreedy
from tfq.algorithms.common.minibatches import Rows, by_time, minibatches, unroll
from tfq.algorithms.dqn import DQN
from tfq.algorithms.dqn.learner import DQNLearner
from tfq.algorithms.learner import Clock, Learner, Minibatches, Update
from tfq.algorithms.ppo import PPO
from tfq.algorithms.ppo.learner import PPOLearner
from tfq.algorithms.sac import SAC
from tfq.algorithms.sac.learner import SACLearner
from tfq.algorithms.td3 import TD3
from tfq.algorithms.td3.learner import TD3Learner
from tfq.config.types import Fraction, Positive, Schedule, Size
from tfq.losses.objectives import huber, mean_where
from tfq.losses.returns import bootstrap, generalized_advantages
from tfq.nn.distributions import ActionValues, Categorical, Gaussian, SquashedGaussian
from tfq.nn.heads import Head
from tfq.nn.network import Network
from tfq.nn.optimizers import Adam, move_towards
from tfq.nn.policy import Policy
from tfq.replay.batches import Batch
from tfq.replay.on_policy import Trajectory
from tfq.spaces.spec import EnvSpec

__all__ = [
    "A2C",
    "DQN",
    "PPO",
    "SAC",
    "TD3",
    "A2CLearner",
    "ActionValues",
    "Adam",
    "Batch",
    "Categorical",
    "Clock",
    "DQNLearner",
    "EnvSpec",
    "EpsilonGreedy",
    "Fraction",
    "Gaussian",
    "Head",
    "Learner",
    "Minibatches",
    "Network",
    "PPOLearner",
    "Policy",
    "Positive",
    "ReplayAlgorithm",
    "RolloutAlgorithm",
    "Rows",
    "SACLearner",
    "Schedule",
    "Size",
    "SquashedGaussian",
    "TD3Learner",
    "Trajectory",
    "Update",
    "bootstrap",
    "by_time",
    "generalized_advantages",
    "huber",
    "mean_where",
    "minibatches",
    "move_towards",
    "unroll",
]
