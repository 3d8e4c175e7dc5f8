"""Algorithms as a user would write them, on public names."""

import keras
import tensorflow as tf

from tfq import parts


class SoftSettings(parts.ReplayAlgorithm.Settings):
    temperature: parts.Schedule = "lin_0.05"


class SoftLearner(parts.Learner):
    """An actor and one critic, which uses what PQN does not: replay, a second network, noise and a schedule."""

    def __init__(self, settings, spec):
        super().__init__(settings, spec)
        inputs, encoded = self.body.encode()
        hidden = self.body.tower(encoded, "pi")
        outputs = {name: keras.layers.Dense(spec.actions.width)(hidden) for name in ("mean", "log_std")}
        self.policy = parts.Policy(self.body, parts.Head(keras.Model(inputs, outputs), parts.SquashedGaussian))
        inputs, encoded = self.body.encode()
        inputs["choice"] = keras.Input((spec.actions.width,), name="choice")
        hidden = self.body.tower(keras.layers.Concatenate()([encoded, inputs["choice"]]), "qf")
        self.critic = parts.Network(keras.Model(inputs, {"q": keras.layers.Dense(1)(hidden)}))
        self.target = self.critic.clone()
        self.optimizers = [parts.Adam(network.weights) for network in (self.policy.network, self.critic)]

    def q(self, network, observation, choice):
        return network(self.body.inputs(observation) | {"choice": choice})["q"][:, 0]

    def soft_value(self, network, observation, clock, draw):
        noise = self.noise(2 * clock.updates + draw)
        choice, log_prob = self.policy.step(observation).distribution.sample_with_log_prob(noise)
        return self.q(network, observation, choice) - clock.scheduled["temperature"] * log_prob

    def update(self, batch, clock):
        value = self.soft_value(self.target, batch.next_observation, clock, 0)
        with tf.GradientTape(persistent=True) as tape:
            errors = parts.bootstrap(batch.reward, batch.discount, value)
            errors -= self.q(self.critic, batch.observation, batch.action)
            critic_loss = tf.reduce_mean(batch.weight * errors**2)
            actor_loss = -tf.reduce_mean(self.soft_value(self.critic, batch.observation, clock, 1))
        gradients = (
            tape.gradient(actor_loss, self.policy.network.weights),
            tape.gradient(critic_loss, self.critic.weights),
        )
        for optimizer, gradient in zip(self.optimizers, gradients, strict=True):
            optimizer.step(gradient, clock.learning_rate)
        parts.move_towards(self.target.weights, self.critic.weights, self.settings.tau)
        return parts.Update({"temperature": clock.scheduled["temperature"], "updates": clock.updates}, errors)


class Soft(parts.ReplayAlgorithm):
    Settings = SoftSettings

    def learner(self, settings, spec):
        return SoftLearner(settings, spec)
