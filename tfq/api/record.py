"""`tfq.record`: episodes of any source as a table, with the probability of each action."""

import logging
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from annotated_types import MinLen

from tfq.datasets.formats import PACKINGS, PARQUET, format_of
from tfq.envs.checked_env import CheckedEnv
from tfq.envs.factory import EnvSource, WrapperEntry
from tfq.envs.infos import info_number
from tfq.envs.multi_agent import ACTED, ACTS, REWARD, TERMINATED, TRUNCATED, observed
from tfq.envs.turns import TurnBasedEnv, open_turn_based
from tfq.evaluation.binding import bind
from tfq.evaluation.episodes import TimeStep, default_cap, episode_seeds, time_steps, warn_of_cap
from tfq.policies.behaviour import (
    NOTHING,
    proposed,
    require_known_chances,
    require_room_for_noise,
    watched_for_noise,
    with_epsilon,
    with_noise,
)
from tfq.policies.environments import with_lists
from tfq.policies.policy import InferencePolicy
from tfq.policies.sources import Source, opened
from tfq.runs.environments import recipe_for
from tfq.spaces.observations import MASK, Observation
from tfq.utils.arguments import Count, Expected, Seed, Share, checked
from tfq.utils.errors import RunError, UsageError, import_extra
from tfq.utils.files import writing
from tfq.utils.seeding import Stream, generator

if TYPE_CHECKING:
    from tfq.datasets.write import Row

log = logging.getLogger(__name__)

_USUAL_COST_KEY = "cost"

InfoKey = Annotated[str, MinLen(1), Expected("a key of the environment's info")]


@dataclass(frozen=True, repr=False)
class Recording:
    """What `record` returns. `train` and `evaluate` take it as `data`.

    Attributes:
        path: The table's file.
        returns: The return of each episode.
        lengths: The steps of each episode.
    """

    path: Path
    returns: list[float]
    lengths: list[int]

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        played = f"{len(self.returns):,} episodes and {sum(self.lengths):,} steps"
        return f"Recorded {played} in {self.path}, with a mean return of {np.mean(self.returns):.6g}."


@checked
def record(
    source: Source,
    env: EnvSource | None = None,
    *,
    out: str | Path,
    episodes: Count = 100,
    epsilon: Share = 0.0,
    noise: Share = 0.0,
    stochastic: bool = False,
    seed: Seed = 0,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[WrapperEntry] | None = None,
    max_steps: Count | None = None,
    choose_from: str | None = None,
    max_items: int | None = None,
    cost_key: InfoKey | None = None,
) -> Recording:
    """Plays a policy, and writes its episodes as a table that `train` takes as `data`. It needs the `data` extra.

    The table has the probability of each action, where that is known. In a team, each stay of an agent is an episode.

    Args:
        source: A loaded policy, or any source of `load`.
        env: The environment to play. By default, it is the one that the policy was trained on.
        out: A new `.parquet`, `.csv` or `.jsonl` file. The last two may be followed by `.gz`.
        episodes: How many episodes to play.
        epsilon: The chance that an action is a random legal one.
        noise: Each continuous action is drawn uniformly within this share of its range from the policy's own.
        stochastic: Whether to sample actions instead of taking the best.
        seed: Chooses the episodes and the random actions.
        env_kwargs: Arguments for the environment, on top of those that it was trained with.
        wrappers: Wrappers for the environment, in place of those that it was trained with.
        max_steps: Stops an episode at this step. By default, it is 10,000 where the environment has no time limit.
        choose_from: The list in the observation that the action indexes, for a rule. A model knows its own.
        max_items: The most items in a list, for a rule. A model knows its own.
        cost_key: The key of `info` that holds each step's cost, which is kept for `cost_limit`. By default,
            `info["cost"]` is kept if there is one.

    Returns:
        The table's path, with each episode's return and length.
    """
    # Among those of training, so that no evaluation replays an episode that was learned from.
    seeds = episode_seeds(seed, Stream.TRAINING, episodes)
    path = _new_file(out)
    import_extra("pyarrow", "data", "tfq record")
    from tfq.datasets.write import write_table

    with ExitStack() as stack:
        policy = stack.enter_context(opened(source))
        absolute = path.absolute()
        recipe = with_lists(recipe_for(policy, source, env, env_kwargs or {}, wrappers), choose_from, max_items, policy)
        player = stack.enter_context(closing(open_turn_based(recipe, watches=True)))
        if cost_key and player.spec.agents:
            raise UsageError("cost_key cannot be combined with a team, whose agents have no costs of their own.")
        for hazard in player.hazards:
            log.warning(hazard)
        recorder = _Recorder(policy, player, epsilon, noise, stochastic, generator(seed, Stream.ACTING))
        with writing(path):
            absolute.parent.mkdir(parents=True, exist_ok=True)
        rows = recorder.rows(seeds, max_steps or default_cap(player), cost_key)
        first = recorder.while_watching(rows)
        spec = player.spec.with_frames(1)
        write_table(absolute, spec, chain(first, rows), recorder.knows_probabilities, cost_key or _USUAL_COST_KEY)
    if max_steps is None:
        warn_of_cap(recorder, "--max-steps")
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
        policy: InferencePolicy,
        player: CheckedEnv,
        epsilon: float,
        noise: float,
        stochastic: bool,
        random: np.random.Generator,
    ) -> None:
        self._player = player
        self._epsilon = 1.0 if policy.backend.is_uniform else epsilon
        self._noise = noise
        self._stochastic = stochastic
        self.returns, self.lengths, self.capped = list[float](), list[int](), 0
        policy, self._watch = watched_for_noise(policy)
        self._actor = bind(policy, player, stochastic, random)
        require_known_chances(policy.backend, stochastic, epsilon)
        if noise:
            require_room_for_noise(policy.backend, player.spec.actions, stochastic or self._epsilon == 1)

    @property
    def knows_probabilities(self) -> bool:
        return not (self._watch and self._watch.is_noisy)

    def while_watching(self, rows: Iterator["Row"]) -> list["Row"]:
        """Returns the first rows, which have to wait until it is known whether the table has probabilities."""
        first: list[Row] = []
        while self._epsilon < 1 and self._watch and self._watch.is_watching and (row := next(rows, None)):
            first.append(row)
        return first

    def rows(self, seeds: list[int], cap: int | None, cost_key: str | None) -> Iterator["Row"]:
        from tfq.datasets.write import EpisodeRecorder

        player, episodes = self._player, EpisodeRecorder(self._player.spec.observations)
        for episode, seed in enumerate(seeds):
            self._actor.reset()
            total, seat = 0.0, 0
            for time_step in time_steps(self._act, player, seed, cap, f"episode {episode + 1}"):
                is_capped = time_step.step == cap and not (time_step.terminated or time_step.truncated)
                if time_step.step:
                    episodes.decide(seat, self._taken, self._probability)
                cost = _cost_of(time_step, cost_key) if time_step.step and not player.spec.agents else None
                if player.turn is None or player.turn.opens_step:
                    for arrival in _arrivals(player, time_step):
                        yield from episodes.arrive(*arrival, is_capped, cost)
                seat, total = player.turn.seat if player.turn else 0, total + time_step.reward
            yield from episodes.break_off()
            self.returns.append(total)
            self.lengths.append(time_step.step)
            self.capped += is_capped

    def _act(self, observation: Observation) -> Any:
        actor = self._actor
        env = self._player
        if self._epsilon == 1:
            proposal = NOTHING
        else:
            proposal, _ = proposed(actor, observation, self._stochastic, env.raw_observation, env.turn)
        actions, mask, epsilon = env.spec.actions, observation.get(MASK), self._epsilon
        if self._noise:
            action, self._probability = with_noise(proposal.action, actions, mask, self._noise, epsilon, actor.random)
        else:
            action, self._probability = with_epsilon(proposal, actions, mask, epsilon, actor.random)
        # A copy, since the environment may change the one that it gets.
        self._taken = np.array(action)
        return action


def _cost_of(time_step: TimeStep, key: str | None) -> float | None:
    """Only a key that the user has named must be there."""
    cost = info_number(time_step.info, key or _USUAL_COST_KEY)
    if key and not math.isfinite(cost):
        raise RunError(f"cost_key needs a finite number in info[{key!r}] from every step. Give 0 where there is none.")
    return cost if math.isfinite(cost) else None


def _arrivals(player: CheckedEnv, time_step: TimeStep) -> Iterator[tuple[int, Observation, float, bool, bool]]:
    """Yields, for each agent that is or has just been present, its seat, and what the last step has given it."""
    if not isinstance(player, TurnBasedEnv):
        yield 0, time_step.observation, time_step.reward, time_step.terminated, time_step.truncated
        return
    joint = player.joint
    for seat in np.flatnonzero(joint[ACTS] | joint[ACTED]).tolist():
        own = {name: rows[seat] for name, rows in observed(joint).items()}
        yield seat, own, joint[REWARD].item(seat), joint[TERMINATED].item(seat), joint[TRUNCATED].item(seat)
