"""`tfq.record`: episodes of any source as a table, with the probability of each action."""

import logging
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tfq.core.actions import ActionSpec, BoxActions, DiscreteActions, for_step
from tfq.core.arguments import Place, whole
from tfq.core.errors import UsageError, import_extra
from tfq.core.files import writing
from tfq.core.observations import MASK, Observation
from tfq.core.seeding import Stream, generator
from tfq.core.spec import require_same_spaces
from tfq.data.logs.formats import PACKINGS, PARQUET, format_of
from tfq.envs.player import Player
from tfq.envs.recipe import EnvSource, WrapperEntry
from tfq.evaluation.baselines import Rule, Seated
from tfq.evaluation.loaded_baseline import LoadedBaseline
from tfq.evaluation.playing import Evaluation, default_cap, episode_seeds, moments, warn_of_cap
from tfq.evaluation.policies import recipe_for
from tfq.evaluation.seating import opened
from tfq.serving.description import INSPECT, SAMPLE
from tfq.serving.loaded import LoadedPolicy

if TYPE_CHECKING:
    from tfq.data.logs.writing import Row

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Recording:
    path: Path
    returns: list[float]
    lengths: list[int]

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        played = f"{len(self.returns):,} episodes and {sum(self.lengths):,} steps"
        return f"Recorded {played} in {self.path}, with a mean return of {np.mean(self.returns):.6g}."


def record(
    source: LoadedPolicy | LoadedBaseline | Place | Rule,
    env: EnvSource | None = None,
    *,
    out: str | Path,
    episodes: int = 100,
    epsilon: float = 0.0,
    stochastic: bool = False,
    seed: int = 0,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[WrapperEntry] | None = None,
    max_steps: int | None = None,
) -> Recording:
    """Plays any source of `tfq.load`, and writes a .csv, .parquet or .jsonl file that `train` takes as `data`.

    With the chance `epsilon`, an action is a random legal one.
    """
    if isinstance(epsilon, bool) or not (isinstance(epsilon, int | float | np.floating) and 0 <= epsilon <= 1):
        raise UsageError(f"epsilon must be from 0 to 1, not {epsilon!r:.80}.")
    # Among those of training, so that no evaluation replays an episode that was learned from.
    seeds = episode_seeds(whole(seed, "seed", 0), Stream.TRAINING, whole(episodes, "episodes"))
    cap, path = None if max_steps is None else whole(max_steps, "max_steps"), _new_file(out)
    import_extra("pyarrow", "data", "tfq record")
    from tfq.data.logs.writing import write_table

    with ExitStack() as stack:
        policy, absolute = stack.enter_context(opened(source)), path.absolute()
        recipe = recipe_for(policy, source, env, env_kwargs or {}, wrappers)
        player = stack.enter_context(closing(Player(recipe, watches=True)))
        for hazard in player.hazards:
            log.warning(hazard)
        recorder = _Recorder(policy, player, epsilon, stochastic, generator(seed, Stream.ACTING))
        with writing(path):
            absolute.parent.mkdir(parents=True, exist_ok=True)
        write_table(absolute, player.spec.with_frames(1), recorder.rows(seeds, cap or default_cap(player.env)))
    if cap is None:
        warn_of_cap(Evaluation(recorder.returns, recorder.lengths, recorder.capped), "--max-steps")
    return Recording(path, recorder.returns, recorder.lengths)


def _new_file(out: Any) -> Path:
    if not isinstance(out, str | os.PathLike):
        raise UsageError(f"out must be the path of a file, not a {type(out).__name__}.")
    kind = format_of(path := Path(out))
    if kind is None or (kind == PARQUET and path.suffix in PACKINGS):
        raise UsageError(f"{path} must end in .parquet, .csv or .jsonl. The last two may be followed by .gz.")
    if os.path.lexists(path):
        raise UsageError(f"{path} exists already. Choose another --out, or remove it.")
    return path


class _Recorder:
    def __init__(
        self,
        policy: LoadedPolicy | LoadedBaseline,
        player: Player,
        epsilon: float,
        stochastic: bool,
        random: np.random.Generator,
    ) -> None:
        self._player, self._actions, self._random = player, player.spec.actions, random
        self._epsilon, self._stochastic = epsilon, stochastic
        self.returns, self.lengths, self.capped = list[float](), list[int](), 0
        self._policy: LoadedPolicy | Seated
        if isinstance(policy, LoadedBaseline):
            if stochastic:
                policy._baseline.require_can_sample()
            self._policy = Seated(policy._baseline, player, 0)
            if policy._baseline.rule is None:
                self._epsilon, self._stochastic = 1.0, False
            return
        self._policy = policy._at(player.spec)
        require_same_spaces(self._policy._spec, player.spec)
        policy._signature(stochastic)
        if stochastic and isinstance(self._actions, BoxActions) and (epsilon or self._actions.served_dtype == "int64"):
            raise UsageError(
                "A sampled Box action has a known density only alone, and only if it is not rounded to whole numbers. "
                "Leave out stochastic" + ", or epsilon." * bool(epsilon) + "." * (not epsilon)
            )

    def rows(self, seeds: list[int], cap: int | None) -> Iterator["Row"]:
        from tfq.data.logs.writing import Row

        stacked = [leaf.name for leaf in self._player.spec.observations.stacked]
        for episode, seed in enumerate(seeds):
            self._policy.reset()
            total, frame = 0.0, Observation()
            for moment in moments(self._act, self._player, seed, cap, f"episode {episode + 1}"):
                is_capped = moment.step == cap and not (moment.terminated or moment.truncated)
                if moment.step:
                    ending = moment.terminated, moment.truncated or is_capped
                    yield Row(episode, moment.step - 1, frame, self._taken, moment.reward, *ending, self._probability)
                frame = moment.observation | {name: moment.observation[name][-1] for name in stacked}
                total += moment.reward
            yield Row(episode, moment.step, frame)
            self.returns.append(total)
            self.lengths.append(moment.step)
            self.capped += is_capped

    def _act(self, observation: Observation) -> Any:
        actions, mask, epsilon = self._actions, observation.get(MASK), self._epsilon
        own, chance_of = (None, lambda _: 0.0) if epsilon == 1 else self._propose(observation)
        if self._random.random() < epsilon:
            choice = actions.random_choice(1, None if mask is None else mask[None], self._random)
            own = for_step(actions, actions.to_env(choice, np))[0]
        # A copy, since the environment may change the one that it gets.
        self._taken = action = np.array(own)
        chance, by_luck = (1 - epsilon) * chance_of(action), epsilon and epsilon * _uniform(actions, action, mask)
        # Beside the chance of a single point, a density counts for nothing.
        self._probability = chance + by_luck if actions.served_dtype == "int64" else chance or by_luck
        return own

    def _propose(self, observation: Observation) -> tuple[Any, Any]:
        """The source's own action, and a function that gives its chance of taking an action here."""
        policy, actions = self._policy, self._actions
        if not self._stochastic:
            own = policy._act_on(observation, False)
            return own, lambda action: float(np.array_equal(action, own))
        assert isinstance(policy, LoadedPolicy)
        if isinstance(actions, BoxActions):
            outputs = policy._advance(SAMPLE, observation)
            return for_step(actions, outputs["action"])[0], lambda _: math.exp(outputs["log_prob"][0])
        # Drawn here, since a model's own draws follow no seed.
        chances = policy._advance(INSPECT, observation)["probabilities"][0].astype(float)
        choice = [
            self._random.choice(len(each), p=each / each.sum()) for each in np.split(chances, actions.offsets[1:])
        ]
        own = for_step(actions, actions.to_env(np.array([choice]), np))[0]
        return own, lambda action: float(chances[actions.to_choice(action)[0] + actions.offsets].prod())


def _uniform(actions: ActionSpec, action: np.ndarray, mask: np.ndarray | None) -> float:
    """The chance or the density with which `random_choice` gives this action."""
    if isinstance(actions, DiscreteActions):
        options = np.array(actions.sizes) if mask is None else np.add.reduceat(mask, actions.offsets, dtype=int)
        return float((1 / options).prod())
    centre, half_range, lowest, highest, anchor = actions.scaling
    value, span = action.ravel() - anchor, np.where(half_range > 0, 2.0 * half_range, 1)
    # The draws that were rounded or clipped to this value.
    reach = 0.5 * (actions.served_dtype == "int64")
    start = np.maximum(np.where(value <= lowest, -np.inf, value - reach), centre - half_range)
    end = np.minimum(np.where(value >= highest, np.inf, value + reach), centre + half_range)
    return float((np.where(end - start > 1e-6 * span, end - start, 1) / span).prod())
