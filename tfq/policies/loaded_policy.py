"""`tfq.LoadedPolicy`, the public face of a policy."""

from typing import Any, Self

import numpy as np

from tfq.policies.policy import InferencePolicy
from tfq.policies.shared_actor import SharedActor


class LoadedPolicy:
    """A policy that acts on raw observations, as `tfq.load` returns it for any source.

    It keeps a recurrent state and a frame stack for each thread, asyncio task and process, so they may share it.
    """

    def __init__(self, policy: InferencePolicy, actor: SharedActor | None = None) -> None:
        self._policy = policy
        self._actor = actor or SharedActor(policy.backend)

    def __repr__(self) -> str:
        description = self._policy.description
        return f"<policy {description.algo if description else self._policy.name}>"

    def __tfq_policy__(self) -> InferencePolicy:
        return self._policy

    def reset(self) -> None:
        """Begins a new episode. Call it at the start of each."""
        self._actor.reset()

    def act(self, observation: Any, *, action_mask: Any = None, stochastic: bool = False, epsilon: float = 0.0) -> Any:
        """Returns the greedy action, a sampled one, or with probability `epsilon` a random legal one.

        Args:
            observation: One observation, as the environment gives it.
            action_mask: Which actions are legal, if the observation does not hold that.
            stochastic: Whether to sample instead of taking the best action.
            epsilon: The chance of a random legal action.
        """
        return self._actor.act(observation, action_mask, stochastic, epsilon)

    def act_batch(
        self, observations: Any, *, action_mask: Any = None, stochastic: bool = False, episode_start: Any = None
    ) -> Any:
        """Returns what `act` gives for each row, in one call of a model. A Dict or Tuple action has rows in each leaf.

        A policy with a recurrent state or a frame stack needs `episode_start`, for all rows or for each. Where it is
        false, a row continues the episode of the same row in the last batch.

        Args:
            observations: A batch of observations.
            action_mask: Which actions are legal in each row, if the observations do not hold that.
            stochastic: Whether to sample instead of taking the best action.
            episode_start: Whether a row begins an episode.
        """
        return self._actor.act_batch(observations, action_mask, stochastic, episode_start)

    def inspect(self, observation: Any, *, action_mask: Any = None) -> dict[str, np.ndarray]:
        """Returns what the policy has of `q_values`, `probabilities` and `value`. Its state does not advance.

        Args:
            observation: One observation, as the environment gives it.
            action_mask: Which actions are legal, if the observation does not hold that.
        """
        return self._actor.inspect(observation, action_mask)

    def outcome(self, reward: float, terminated: bool = False, truncated: bool = False) -> None:
        """Logs what followed the last action, which needs `log=`. After an episode's end, `act` begins another.

        Args:
            reward: The step's reward.
            terminated: Whether the episode has ended for good.
            truncated: Whether the episode was cut off.
        """
        self._actor.outcome(reward, terminated, truncated)

    @property
    def decision_id(self) -> str | None:
        """With `log=`, this is the id of the caller's last `act`, for an outcome that arrives later."""
        return self._actor.decision_id

    @property
    def fell_back(self) -> bool:
        """Whether the caller's last `act` lay outside the export's limits, and so took the fallback."""
        return self._actor.fell_back

    def close(self) -> None:
        """Frees the model or the connection, and writes the rest of any log."""
        self._actor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
