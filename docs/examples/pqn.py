"""Parallel Q-learning (Gallici et al. 2024): many environments and layer normalisation, in place of a replay buffer
and a target network.

    tfq train --algo pqn:PQN --env CartPole-v1
"""

import keras
import tensorflow as tf

from tfq import parts


class PQNSettings(parts.RolloutAlgorithm.Settings):
    # Every run has these, and they get other defaults.
    n_envs: parts.Size = 16
    n_steps: parts.Size = 32
    batch_size: parts.Size = 128
    layer_norm: bool = True
    learning_rate: parts.Schedule = "lin_1e-3"
    max_grad_norm: parts.Positive | None = 10.0
    n_epochs: parts.Size = 4

    # These are new.
    q_lambda: parts.Fraction = 0.9
    final_epsilon: parts.Fraction = 0.05
    exploration_fraction: parts.Fraction = 0.2


class PQNLearner(parts.Learner):
    def __init__(self, settings: PQNSettings, spec: parts.EnvSpec) -> None:
        super().__init__(settings, spec)
        inputs, encoded = self.body.encode()
        q_values = keras.layers.Dense(spec.actions.sizes[0], name="q_values")(self.body.tower(encoded, "qf"))
        model = keras.Model(inputs, {"q_values": q_values})
        self.policy = parts.Policy(self.body, parts.Head(model, parts.ActionValues))
        self.optimizer = parts.Adam(self.policy.network.weights, settings.max_grad_norm)

    def prepare(self, drawn: parts.Trajectory, clock: parts.Clock) -> parts.Minibatches:
        """Peng's Q(lambda) return is the lambda return of the best legal action's value."""
        q = parts.unroll(self.policy, drawn).distribution
        value_t, value_tp1 = parts.by_time(q.value_of(q.greedy()), drawn)
        advantage = parts.generalized_advantages(
            drawn.reward, drawn.discount, drawn.real, value_t, value_tp1, self.settings.q_lambda
        )
        return parts.minibatches(drawn, targets=value_t + advantage)

    def update(self, batch: parts.Rows, clock: parts.Clock) -> parts.Update:
        weights = self.policy.network.weights
        with tf.GradientTape() as tape:
            q_taken = self.policy.step(batch.observation).distribution.value_of(batch.choice)
            loss = parts.mean_where(batch.real, 0.5 * tf.square(batch.targets - q_taken))
        self.optimizer.step(tape.gradient(loss, weights), clock.learning_rate)
        return parts.Update({"loss": loss}, values={"q_mean": parts.mean_where(batch.real, q_taken)})


class PQN(parts.RolloutAlgorithm):
    Settings = PQNSettings
    search_space = parts.RolloutAlgorithm.search_space | {"q_lambda": [0.5, 0.65, 0.8, 0.9, 0.95]}

    def refuses(self, spec: parts.EnvSpec) -> str | None:
        return None if spec.actions.space == "Discrete" else "it needs Discrete actions"

    def learner(self, settings: PQNSettings, spec: parts.EnvSpec) -> PQNLearner:
        return PQNLearner(settings, spec)

    def explorer(self, settings: PQNSettings, spec: parts.EnvSpec) -> parts.EpsilonGreedy:
        steps = settings.exploration_fraction * settings.steps
        return parts.EpsilonGreedy(spec.actions, 1.0, settings.final_epsilon, steps)
