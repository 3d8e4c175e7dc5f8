"""A block of updates of DQN, PPO, SAC and TD3 in float64 NumPy, from the papers. It must import nothing of tfq's.

Gradients are central differences, so a loss is all that is written down, and what it closes over is held constant.
Networks have one hidden layer of tanh. Weights and settings go by tfq's names.
"""

from collections import defaultdict

import numpy as np


def dense(weights, name, x):
    return x @ weights[f"{name}/kernel"] + weights[f"{name}/bias"]


def network(weights, tower, head, x):
    return dense(weights, head, np.tanh(dense(weights, f"{tower}_0", x)))


def log_normal(x, mean, std):
    return np.sum(-0.5 * ((x - mean) / std) ** 2 - np.log(std * np.sqrt(2 * np.pi)), 1)


def at(table, columns):
    return table[np.arange(len(table)), columns]


def gradient(loss, weights, h=1e-6):
    slopes = {name: np.zeros_like(value) for name, value in weights.items()}
    for name, value in weights.items():
        for index in np.ndindex(value.shape):
            nudge = np.zeros_like(value)
            nudge[index] = h
            above, below = loss(weights | {name: value + nudge}), loss(weights | {name: value - nudge})
            slopes[name][index] = (above - below) / (2 * h)
    return slopes


def adam(value, mean, square, slope, count, rate, epsilon=1e-8):
    """Kingma and Ba 2015, algorithm 1."""
    mean = 0.9 * mean + (1 - 0.9) * slope
    square = 0.999 * square + (1 - 0.999) * slope**2
    return value - rate * mean / (1 - 0.9**count) / (np.sqrt(square / (1 - 0.999**count)) + epsilon), mean, square


class Reference:
    """Changes `state`. `logs` gets an entry for each update, and `cases` says which way each branch went."""

    def __init__(self, settings, state, rate, reward_scale):
        self.settings, self.state, self.rate, self.reward_scale = settings, state, rate, reward_scale
        self.logs, self.cases = defaultdict(list), defaultdict(list)

    def log(self, **values):
        for name, value in values.items():
            self.logs[name].append(value)

    def note(self, **cases):
        for name, flags in cases.items():
            self.cases[name].extend(np.ravel(flags))

    def minimize(self, loss, path, optimizer, epsilon=1e-8):
        state, limit = self.state, self.settings.max_grad_norm
        weights, mean, square = state[path], state[f"{optimizer}/mean"], state[f"{optimizer}/square"]
        slopes = gradient(loss, weights)
        norm = np.sqrt(sum(np.sum(slope**2) for slope in slopes.values()))
        self.note(gradient_is_clipped=norm > limit)
        state[f"{optimizer}/count"] = count = state[f"{optimizer}/count"] + 1
        for name, slope in slopes.items():
            weights[name], mean[name], square[name] = adam(
                weights[name], mean[name], square[name], slope * min(1, limit / norm), count, self.rate, epsilon
            )

    def polyak(self, target, online):
        for name, value in self.state[online].items():
            self.state[target][name] += self.settings.tau * (value - self.state[target][name])


class DQN(Reference):
    """Double (van Hasselt et al. 2016) and dueling (Wang et al. 2016), with importance weights (Schaul et al. 2016)."""

    def learn(self, batches, step):
        while self.state["syncs"] < step // self.settings.target_update_interval:
            self.polyak("target", "policy")
            self.state["syncs"] += 1
        for batch in batches:
            self.update(batch)

    @staticmethod
    def q(weights, x):
        value, advantages = np.split(network(weights, "qf", "value_and_advantages", x), [1], 1)
        return value + advantages - advantages.mean(1, keepdims=True)

    def update(self, batch):
        online = self.state["policy"]
        best = self.q(online, batch.next_observation).argmax(1)
        next_q = self.q(self.state["target"], batch.next_observation)
        target = batch.reward + batch.discount * at(next_q, best)

        def errors(weights):
            return target - at(self.q(weights, batch.observation), batch.action[:, 0])

        def loss(weights):
            size = np.abs(errors(weights))
            return np.mean(batch.weight * np.where(size <= 1, size**2 / 2, size - 1 / 2))

        q_mean = self.q(online, batch.observation).max(1).mean()
        self.log(loss=loss(online), errors=errors(online), q_mean=q_mean * self.reward_scale)
        self.note(huber_is_linear=np.abs(errors(online)) > 1, networks_disagree=best != next_q.argmax(1))
        self.minimize(loss, "policy", "optimizer", self.settings.adam_epsilon)


class PPO(Reference):
    """Schulman et al. 2017, equations 7 and 9, with the advantages of Schulman et al. 2016."""

    def learn(self, rollout, minibatches):
        """`rollout` is time-major, and a minibatch lists rows of it as if it were flat."""
        weights, real = self.state["policy"], rollout.real.ravel()
        x, action = np.concatenate(rollout.observation[:-1]), np.concatenate(rollout.action)
        values = self.value(weights, rollout.observation)
        advantage = self.advantages(rollout, values).ravel()
        returns, old_log_prob = advantage + values[:-1].ravel(), self.policy(weights, x, action)[0]
        self.note(episode_outlasts_rollout=(rollout.real & ~rollout.terminated & ~rollout.truncated)[-1])
        for rows in minibatches:
            rows = rows[real[rows]]
            self.log(explained_variance=1 - advantage[real].var() / returns[real].var())
            self.update(x[rows], action[rows], old_log_prob[rows], advantage[rows], returns[rows])

    def advantages(self, rollout, values):
        gamma, advantage = self.settings.gamma, np.zeros(rollout.real.shape)
        for start, env in np.argwhere(rollout.real):
            for t in range(start, len(advantage)):
                future = 0 if rollout.terminated[t, env] else values[t + 1, env]
                delta = rollout.reward[t, env] + gamma * future - values[t, env]
                advantage[start, env] += (gamma * self.settings.gae_lambda) ** (t - start) * delta
                if rollout.terminated[t, env] or rollout.truncated[t, env]:
                    break
        return advantage

    @staticmethod
    def value(weights, x):
        return network(weights, "vf", "value", x)[..., 0]

    @staticmethod
    def policy(weights, x, action):
        """Each action's log-probability, and the mean entropy."""
        if "logits/bias" in weights:
            odds = np.exp(network(weights, "pi", "logits", x))
            p = odds / odds.sum(1, keepdims=True)
            return np.log(at(p, action[:, 0])), -np.sum(p * np.log(p), 1).mean()
        mean, std = network(weights, "pi", "mean", x), np.exp(weights["log_std/variable"])
        return log_normal(action, mean, std), np.sum(np.log(2 * np.pi * np.e * std**2)) / 2

    def update(self, x, action, old_log_prob, advantage, returns):
        settings, now, reach = self.settings, self.state["policy"], self.settings.clip_range
        advantage = (advantage - advantage.mean()) / advantage.std()

        def losses(weights):
            log_prob, entropy = self.policy(weights, x, action)
            ratio = np.exp(log_prob - old_log_prob)
            surrogate = np.minimum(ratio * advantage, np.clip(ratio, 1 - reach, 1 + reach) * advantage).mean()
            error = np.mean((self.value(weights, x) - returns) ** 2)
            loss = -(surrogate - settings.vf_coef * error + settings.ent_coef * entropy)
            return {"loss": loss, "policy_gradient_loss": -surrogate, "value_loss": error, "entropy_loss": -entropy}

        ratio = np.exp(self.policy(now, x, action)[0] - old_log_prob)
        high, low = ratio > 1 + reach, ratio < 1 - reach
        self.log(**losses(now), approx_kl=np.mean(ratio - 1 - np.log(ratio)), clip_fraction=np.mean(high | low))
        if "log_std/variable" in now:
            self.log(std=np.exp(now["log_std/variable"]).mean())
        self.note(clipped_above=high & (advantage > 0), clipped_below=low & (advantage < 0))
        self.note(outside_but_not_clipped=np.where(advantage > 0, low, high))
        # The paper names no epsilon. This is its authors' code's.
        self.minimize(lambda weights: losses(weights)["loss"], "policy", "optimizer", epsilon=1e-5)


class TwinCritics(Reference):
    def learn(self, batches, normal):
        """`normal(counter)` gives standard normal draws in the shape of a batch's actions."""
        for batch in batches:
            self.update(batch, normal)

    @staticmethod
    def q(weights, x, action):
        return np.stack([network(weights, name, name, np.hstack([x, action]))[:, 0] for name in ("q1", "q2")])

    def fit(self, batch, next_action, bonus=0):
        next_q = self.q(self.state["critics/target"], batch.next_observation, next_action)
        target = batch.reward + batch.discount * (next_q.min(0) + bonus)

        def loss(weights):
            first, second = (self.q(weights, batch.observation, batch.action) - target) ** 2 / 2
            return np.mean(batch.weight * (first + second))

        q = self.q(self.state["critics/online"], batch.observation, batch.action)
        self.log(critic_loss=loss(self.state["critics/online"]), errors=np.abs(q - target).mean(0))
        self.log(q_mean=q.mean() * self.reward_scale, q_std=q.mean(0).std() * self.reward_scale)
        self.note(first_target_is_lower=next_q[0] < next_q[1], first_critic_is_lower=q[0] < q[1])
        self.minimize(loss, "critics/online", "critics/optimizer")


class SAC(TwinCritics):
    """Haarnoja et al. 2018, "Soft Actor-Critic Algorithms and Applications"."""

    @staticmethod
    def sample(weights, x, noise):
        mean, std = network(weights, "pi", "mean", x), np.exp(network(weights, "pi", "log_std", x))
        u = mean + std * noise
        # The slope of tanh is 1 / cosh^2. As 1 - tanh^2 it would lose the digits that differences need.
        return np.tanh(u), log_normal(u, mean, std) + np.sum(np.log(np.cosh(u) ** 2), 1)

    def update(self, batch, normal):
        state, x = self.state, batch.observation
        alpha, count = np.exp(state["temperature/log"]), state["optimizer/count"]
        next_action, next_log_prob = self.sample(state["policy"], batch.next_observation, normal(2 * count))
        self.fit(batch, next_action, bonus=-alpha * next_log_prob)
        noise = normal(2 * count + 1)

        def loss(weights):
            action, log_prob = self.sample(weights, x, noise)
            return np.mean(alpha * log_prob - self.q(state["critics/online"], x, action).min(0))

        log_prob = self.sample(state["policy"], x, noise)[1].mean()
        self.log(actor_loss=loss(state["policy"]), ent_coef=alpha, log_prob_mean=log_prob)
        self.minimize(loss, "policy", "optimizer")
        self.adapt_temperature(log_prob, target_entropy=-batch.action.shape[1])
        self.polyak("critics/target", "critics/online")

    def adapt_temperature(self, log_prob, target_entropy):
        """The slope of equation 18 in alpha is applied to log alpha, as Stable-Baselines3 does."""
        state, paths = self.state, ("temperature/log", "temperature/optimizer/mean", "temperature/optimizer/square")
        state["temperature/optimizer/count"] = count = state["temperature/optimizer/count"] + 1
        stepped = adam(*(state[path] for path in paths), -log_prob - target_entropy, count, self.rate)
        state.update(zip(paths, stepped, strict=True))


class TD3(TwinCritics):
    """Fujimoto et al. 2018, algorithm 1."""

    @staticmethod
    def act(weights, x):
        return np.tanh(network(weights, "pi", "mean", x))

    def update(self, batch, normal):
        settings, state, x, reach = self.settings, self.state, batch.observation, self.settings.target_noise_clip
        noise = settings.target_policy_noise * normal(state["critics/optimizer/count"])
        smoothed = self.act(state["target_actor"], batch.next_observation) + np.clip(noise, -reach, reach)
        self.fit(batch, np.clip(smoothed, -1, 1))

        def loss(weights):
            return -self.q(state["critics/online"], x, self.act(weights, x))[0].mean()

        if is_due := state["critics/optimizer/count"] % settings.policy_delay == 0:
            state["actor_loss"] = loss(state["policy"])
            self.minimize(loss, "policy", "optimizer")
            self.polyak("critics/target", "critics/online")
            self.polyak("target_actor", "policy")
        self.log(actor_loss=state["actor_loss"])
        self.note(noise_is_clipped=np.abs(noise) > reach, action_is_clipped=np.abs(smoothed) > 1, actor_is_due=is_due)
