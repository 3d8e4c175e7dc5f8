"""The interface that every backend has. A new export format or protocol is one more subclass of `Model`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from tfq.policies.batches import read_rows, row_pieces, with_room_for
from tfq.policies.limits import FELL_BACK
from tfq.policies.metadata import GREEDY, INSPECT, SAMPLE, Description
from tfq.spaces.action_memory import ActionMemory
from tfq.spaces.actions import for_step
from tfq.spaces.observations import Observation
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import UsageError

Arrays = dict[str, np.ndarray]


class Decision(NamedTuple):
    """One call of a backend, on a batch."""

    inputs: Observation  # with frame stacks and the recurrent state
    actions: Sequence[Any]  # each as `CheckedEnv.step` takes it. The `inspect` signature gives none
    outputs: Arrays  # all that a model has answered

    @property
    def fell_back(self) -> bool:
        """Whether a row lay outside the export's limits."""
        return FELL_BACK in self.outputs and bool(self.outputs[FELL_BACK].any())


class Batch(NamedTuple):
    """A caller's observations, checked."""

    frames: Observation  # each input as `[rows, *frame_shape]`
    raw: Sequence[Any] = ()  # each row as it was given, for a backend that reads those


class Backend(ABC):
    """It maps a batch of inputs to actions. Frame stacks and the recurrent state are kept outside, in a `History`."""

    state_size = 0
    action_memory: ActionMemory | None = None
    """What it keeps of its own actions, at the end of its state."""
    critic_inputs: Sequence[str] = ()
    """The inputs that it was trained beside, and does without."""
    has_spaces = True
    """A baseline knows no spaces until it is given an environment."""
    has_hidden_state = False
    """Whether it remembers steps in a place of its own, and so can play only one episode at a time."""
    is_uniform = False
    """Whether each of its actions is a random legal one."""

    @property
    @abstractmethod
    def name(self) -> str:
        """Returns what messages and results call it."""

    @property
    @abstractmethod
    def spec(self) -> EnvSpec:
        """Returns the spaces of its inputs and actions."""

    @abstractmethod
    def at(self, spec: EnvSpec, action_space: gym.Space | None = None) -> "Backend":
        """Returns a backend that speaks in the terms of an environment. It need not be closed."""

    @abstractmethod
    def signature(self, stochastic: bool) -> str:
        """Returns the signature that acts in this way, or raises `UsageError` if it cannot sample."""

    @abstractmethod
    def decide(self, signature: str, inputs: Observation, raw: Sequence[Any], random: np.random.Generator) -> Decision:
        """Acts on a batch. `raw` holds each row's observation as the environment gave it."""

    @abstractmethod
    def greedy_choices(self, inputs: Observation, starts: np.ndarray) -> np.ndarray:
        """Returns its choices in situations that it did not play itself into. `starts` flags episodes' first rows."""

    @abstractmethod
    def inspect(self, inputs: Observation) -> Arrays:
        """Returns what it has of `q_values`, `probabilities` and `value`."""

    @abstractmethod
    def read(self, observation: Any, mask: Any) -> Observation:
        """Returns a checked copy of a caller's observation, as one frame of its inputs."""

    @abstractmethod
    def read_batch(self, observations: Any, mask: Any) -> Batch:
        """Does the same as `read`, for a batch."""

    def require_free_actions(self, what: str) -> None:  # noqa: B027
        """Raises `UsageError` if `what` must not put other actions in the place of its own."""

    def act_without_spaces(self, observation: Any, mask: Any) -> Any:
        """Returns an action that nothing has checked, where `has_spaces` is false."""
        raise needs_spaces()

    def reset(self) -> None:  # noqa: B027
        """Forgets any hidden state."""

    def close(self) -> None:  # noqa: B027
        """Frees any runtime or connection."""


def needs_spaces() -> UsageError:
    return UsageError("A random or constant action needs the action space. Give the environment to tfq.load as env=.")


class Model(Backend):
    """A trained network behind the signatures of an export, wherever it runs."""

    def __init__(self, description: Description) -> None:
        self.description = description
        self.state_size = description.state_size
        self.action_memory, self.critic_inputs = description.action_memory, description.critic_inputs

    @abstractmethod
    def run(self, signature: str, inputs: Mapping[str, np.ndarray]) -> Arrays:
        """Returns the outputs of one signature, for a batch."""

    @property
    def name(self) -> str:
        return f"a loaded {self.description.algo} policy"

    @property
    def spec(self) -> EnvSpec:
        return self.description.spec

    def at(self, spec: EnvSpec, action_space: gym.Space | None = None) -> "Model":
        # Imported here, since an adapter is itself a model.
        from tfq.policies.backends.adapters import TableModelAtEnv

        return TableModelAtEnv(self, spec) if self.spec.is_table and not spec.is_table else self

    def signature(self, stochastic: bool) -> str:
        if stochastic and not self.description.can_sample:
            self.description.require_free_actions("Sampling")
            remedy = "Play it greedily, or export it with --explore."
            raise UsageError(f"A {self.description.algo} policy has no distribution to sample. {remedy}")
        return SAMPLE if stochastic else GREEDY

    def require_free_actions(self, what: str) -> None:
        self.description.require_free_actions(what)

    def decide(self, signature: str, inputs: Observation, raw: Sequence[Any], random: np.random.Generator) -> Decision:
        outputs = self.run(signature, inputs)
        actions = for_step(self.spec.actions, outputs["action"]) if "action" in outputs else ()
        return Decision(inputs, actions, outputs)

    def greedy_choices(self, inputs: Observation, starts: np.ndarray) -> np.ndarray:
        actions = [
            self.run(GREEDY, {name: values[rows] for name, values in inputs.items()})["action"]
            for rows in row_pieces(len(starts), self.spec.observations.leaves)
        ]
        return self.spec.actions.to_choice(np.concatenate(actions))

    def inspect(self, inputs: Observation) -> Arrays:
        return self.run(INSPECT, inputs)

    def read(self, observation: Any, mask: Any) -> Observation:
        return with_room_for(self.spec.observations, [observation]).flatten(observation, mask)

    def read_batch(self, observations: Any, mask: Any) -> Batch:
        return Batch(read_rows(self.spec.observations, observations, mask, self.state_size))


class StoredModel(Model):
    """A model from disk, with what a server asks of it."""

    folder: Path

    @property
    @abstractmethod
    def signatures(self) -> Mapping[str, Any]:
        """Returns the `SignatureDef` of each signature."""

    @abstractmethod
    def input_dtypes(self, signature: str) -> dict[str, np.dtype]:
        """Returns the dtype of each input, or raises `UsageError` if there is no such signature."""

    @abstractmethod
    def warm_up(self) -> None:
        """Runs each signature once, so that the first request is not slow."""
