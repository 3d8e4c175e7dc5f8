"""`tfq.json`: what a caller has to know of an exported policy."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, NotRequired, Self, TypedDict

import numpy as np

from tfq.config.yaml import Document, dump
from tfq.envs import atari
from tfq.policies.export_folder import FORMATS
from tfq.policies.input_distributions import InputDistribution
from tfq.policies.limits import Limits, fallback_outputs
from tfq.policies.metadata_migrations import FORMAT, read_metadata
from tfq.policies.secrets import withheld_arguments, withheld_wrappers
from tfq.spaces.action_memory import ActionMemory, PerComponent
from tfq.spaces.categories import Categories, numpy_dtype
from tfq.spaces.observations import MASK, STATE, Observation
from tfq.spaces.spec import EnvSpec
from tfq.utils.arrays import Array
from tfq.utils.errors import RunError, UsageError
from tfq.utils.version import VERSION

if TYPE_CHECKING:
    from tfq.config.settings import Settings
    from tfq.datasets.leakage.marks import LogMarks
    from tfq.nn.policy import Policy

METADATA_KEY = "tfq"
FILE = "assets.extra/tfq.json"
LEARNED_ROWS = "assets.extra/learned_rows.npz"
EXAMPLE_REQUEST = "assets.extra/example_request.json"
WARMUP_REQUESTS = "assets.extra/tf_serving_warmup_requests"

GREEDY, SAMPLE, INSPECT, DESCRIBE = "serving_default", "sample", "inspect", "describe"
DESCRIBE_INPUT = "ignored"
VALID = "valid"

_OPTIONAL = (
    "action_history",
    "action_rate_limit",
    "critic_inputs",
    "explore",
    "ranges",
    "distributions",
    "learned_from",
    "has_learned_rows",
    "file",
    "limits",
)


class Scores(TypedDict, total=False):
    """It says how far the run had come, and on what evidence it chose the exported policy."""

    run_steps: int
    policy_steps: int
    selection_mean_return: float
    selection_episodes: int
    selection_env: str
    cost_limit: float
    cost_key: str
    selection_mean_cost: float
    held_out_error: float
    held_out_gain: float
    held_out_steps: int
    held_out_contenders: int


class InputRange(TypedDict):
    """It holds the lowest and the highest value that training saw, for each element of an input."""

    low: list[float]
    high: list[float]


class DeclaredInput(TypedDict):
    shape: tuple[int | None, ...]  # of a row
    dtype: str
    categories: NotRequired[Categories]  # where the file takes their indices


class DeclaredOutput(TypedDict):
    name: str  # in the file
    shape: list[int | None]  # of a row
    dtype: str
    categories: NotRequired[Categories]  # where the file gives their indices


@dataclass(frozen=True)
class PortableFile:
    """What an ONNX, LiteRT or C file has that a SavedModel has not."""

    format: str
    distribution: str  # a key of `KINDS`, or the name of the user's class
    outputs: dict[str, DeclaredOutput]
    quantized: bool = False

    def holds(self, categories: Categories) -> bool:
        """Says whether the file has the categories as they stand, and not their indices."""
        return categories.dtype not in FORMATS[self.format].indexed


@dataclass(frozen=True)
class Description:
    spec: EnvSpec
    algo: str
    env: str
    env_kwargs: dict[str, Any]
    wrappers: list[Any]
    atari: bool
    state_size: int
    can_sample: bool
    scores: Scores = field(default_factory=Scores)
    explore: float = 0.0
    ranges: dict[str, InputRange] = field(default_factory=dict)
    distributions: dict[str, InputDistribution] = field(default_factory=dict)
    learned_from: "LogMarks | None" = None  # all that a run of tfq 0.1 kept of its log
    has_learned_rows: bool = False  # whether `LEARNED_ROWS` lies beside it
    file: PortableFile | None = None
    action_history: int = 0  # how many of its last actions lie at the end of its state
    action_rate_limit: PerComponent | None = None
    critic_inputs: Sequence[str] = ()  # the names of the inputs that only its critics saw
    limits: Limits | None = None

    @classmethod
    def of(cls, settings: "Settings", policy: "Policy", scores: Scores) -> Self:
        from tfq.nn.served_policy import as_served

        recipe = settings.env, settings.env_kwargs, settings.wrappers, settings.atari
        served, memory = as_served(policy), policy.body.action_memory
        return replace(
            cls(served.spec, settings.algo, *recipe, served.state_size, served.can_sample, scores),
            action_history=memory.length if memory else 0,
            action_rate_limit=settings.action_rate_limit,
            critic_inputs=[feature.leaf.name for feature in policy.body.critic_features.values()],
        )

    @property
    def action_memory(self) -> ActionMemory | None:
        length = self.action_history
        return ActionMemory(self.spec.actions, length, self.action_rate_limit) if length else None

    def screened(self, inputs: Observation) -> tuple[Observation, Array | None]:
        """Returns inputs that the network can take, and with limits also whether each row falls back."""
        return self.limits.screened(inputs, self.spec.observations) if self.limits else (inputs, None)

    def fallback_outputs(self, inputs: Observation, fell_back: Array, action: np.ndarray | None = None) -> Observation:
        """Returns the outputs of rows that fall back, on the limits' own action unless each row is given one."""
        assert self.limits
        action = np.array([self.limits.fallback]) if action is None else action
        return fallback_outputs(action, inputs, fell_back, self.spec.actions, self.action_memory)

    def require_free_actions(self, what: str) -> None:
        """A policy that counts from its last action must be the one to choose the next."""
        if self.action_history:
            raise UsageError(
                f"{what} cannot be combined with a policy that was trained with action_rate_limit, action_change_cost "
                "or action_history, since it counts on its own last action. Play it greedily."
            )

    @property
    def inputs(self) -> dict[str, tuple[tuple[Any, ...], str]]:
        """Returns the shape of one row and the dtype of each input. Along a list, the size is None."""
        spec = self.spec.observations
        inputs = {
            leaf.name: ((None, *leaf.shape[1:]) if leaf.name in spec.along else leaf.shape, leaf.served_dtype)
            for leaf in spec.leaves
            if leaf.name != MASK or spec.mask_source
        }
        return inputs | ({STATE: ((self.state_size,), "float32")} if self.state_size else {})

    def served_inputs(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Returns them as the export takes them: categories in place of their indices, and each input in its dtype."""
        values = {leaf.name: leaf.categories.array for leaf in self.spec.observations.leaves if leaf.categories}
        return {
            name: values[name][inputs[name]] if name in values else np.asarray(inputs[name], numpy_dtype(dtype))
            for name, (_, dtype) in self.inputs.items()
        }

    @property
    def frame_stack(self) -> int:
        return max(leaf.frames for leaf in self.spec.observations.leaves)

    def duties_before_a_call(self) -> list[str]:
        """Returns what a caller has to do to its observations."""
        duties = [atari.PREPROCESSING] if self.atari else []
        if self.wrappers:
            duties.append("Apply the wrappers, in order.")
        if self.frame_stack > 1:
            duties.append(
                f"Stack the last {self.frame_stack} observations on a new first axis, oldest first. "
                "At the start of an episode, repeat its first. Do not stack the mask."
            )
        for items in (each for each in self.spec.observations.lists if each.count):
            duties.append(
                f"Send {items.name} at any length from 1, with the number of its items in {items.count}. "
                "What lies beyond them is ignored."
            )
        return duties

    def _caller_duties(self) -> list[str]:
        duties = self.duties_before_a_call()
        if self.file:
            duties.append(f"Use a row's action only where {VALID} is true.")
        if self.state_size:
            duties.append(f"Send zeros as {STATE} at the start of an episode, and then the one from the last reply.")
        return duties

    def _declared_inputs(self) -> dict[str, DeclaredInput]:
        declared = {name: DeclaredInput(shape=shape, dtype=dtype) for name, (shape, dtype) in self.inputs.items()}
        for leaf in self.spec.observations.leaves:
            if self.file and leaf.categories and not self.file.holds(leaf.categories):
                declared[leaf.name] |= {"dtype": "int64", "categories": leaf.categories}
        return declared

    def to_text(self) -> str:
        """Every format and every client gets this text, so it is here that arguments are withheld."""
        own = {each.name: getattr(self, each.name) for each in fields(self)[1:]}
        own["file"] = self.file and asdict(self.file)
        own["limits"] = self.limits and asdict(self.limits)
        own["env_kwargs"] = withheld_arguments(self.env_kwargs)
        own["wrappers"] = withheld_wrappers(self.wrappers)
        content = {
            "format": FORMAT,
            "tfq": VERSION,
            **{name: value for name, value in own.items() if value or name not in _OPTIONAL},
            "inputs": self._declared_inputs(),
            # JSON has no tuples and no keys that are numbers, and an environment may depend on either.
            "env_kwargs_yaml": dump(own["env_kwargs"]),
            "frame_stack": self.frame_stack,
            "before_calling": self._caller_duties(),
            **self.spec.to_json(),
        }
        return json.dumps(content, indent=1)

    @classmethod
    def parse(cls, text: str | bytes, source: str) -> Self:
        content = read_metadata(text, source)
        try:
            exact = Document(content["env_kwargs_yaml"], source)
            content["env_kwargs"] = exact.value(exact.root) if exact.root else {}
            content["file"] = PortableFile(**content["file"]) if "file" in content else None
            content["limits"] = Limits(**content["limits"]) if "limits" in content else None
            names = [each.name for each in fields(cls)[1:] if each.name in content or each.name not in _OPTIONAL]
            return cls(EnvSpec.from_json(content), **{name: content[name] for name in names})
        except (KeyError, TypeError, AttributeError) as error:
            raise RunError(f"The description of {source} is damaged: {error!r}.") from error
