"""What a run learns from, opened and vetted before TensorFlow loads: its environments, its log and its parent."""

import importlib
import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace

from tfq.algorithms.conflicts import refuse_conflicts
from tfq.algorithms.registry import find, require_fit
from tfq.config.groups import LogSettings, ReplaySettings, relabels
from tfq.config.settings import Settings
from tfq.datasets.dataset import Dataset
from tfq.datasets.read import read_dataset
from tfq.datasets.summary import warnings_of
from tfq.envs.goals import require_goals
from tfq.evaluation.checks.later_inputs import later_inputs
from tfq.policies.sources import require_source
from tfq.runs.environments import training_recipe
from tfq.spaces.spec import EnvSpec
from tfq.spaces.table_mapping import TableMapping
from tfq.training.environments import Environments
from tfq.training.warm_start.parent import Parent
from tfq.utils.errors import UsageError
from tfq.utils.limits import MOST_ENVS, require_at_most
from tfq.utils.references import is_placeholder, target_of

log = logging.getLogger(__name__)


# What is read or refused sooner than this never waits for TensorFlow.
_SECONDS_BEFORE_IMPORTING = 1.0


@contextmanager
def importing_tensorflow() -> Iterator[None]:
    """Holds stderr back. It goes only around tfq's own code, since a user's may set TensorFlow up or import it."""
    failures: list[Exception] = []

    def load() -> None:
        try:
            importlib.import_module("tfq.nn.runtime.backend")
        except Exception as error:
            failures.append(error)

    timer = threading.Timer(_SECONDS_BEFORE_IMPORTING, load)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
    if failures:
        raise failures[0]


class Inputs:
    def __init__(
        self, settings: Settings, n_envs: int, kind: str, is_new: bool, reader: int, will_train: bool = True
    ) -> None:
        self.reader = reader
        self._will_train = will_train
        self.environments: Environments | None = None
        self.log: Dataset | None = None
        self.parent: Parent | None = None
        is_offline = isinstance(settings, LogSettings)
        with ExitStack() as opened:
            if settings.env:
                n_envs = 1 if is_offline else n_envs
                self.environments = Environments(settings, training_recipe(settings), n_envs, kind, is_new)
                opened.callback(self.environments.close)
                self.spec = self.environments.envs.spec
            if settings.data:
                self._read(settings, is_offline, is_new)
            if is_new:
                require_fit(settings.algo, self.spec)
                refuse_conflicts(settings, self.spec)
                if misfit := find(settings.algo).misfit(settings, self.spec):
                    raise UsageError(f"{misfit}.")
                if relabels(settings):
                    require_goals(self.spec)
                _require_lists(settings, self.spec)
                if self.spec.agents and not is_offline:
                    _require_fit_for_team(settings, self.spec.agents)
            if memory := settings.action_memory(self.spec.actions):
                self.spec = memory.added_to(self.spec)
            if is_new and settings.init:
                self._find_parent(settings, is_offline)
            self.close = opened.pop_all().close

    def _read(self, settings: Settings, is_offline: bool, is_new: bool) -> None:
        env = self.environments.envs.spec if self.environments else None
        budget = settings.enforced_budget
        with importing_tensorflow() if self._will_train else nullcontext():
            self.log = read_dataset(
                settings.data,
                settings.columns,
                env,
                settings.outcomes,
                missing_reward=settings.missing_reward,
                cost_key=budget.key if budget else None,
                needs_rewards=settings.uses_rewards,
                reader=self.reader,
            )
        if env and not is_offline:
            self.log = self.log.in_terms_of(env)
        elif env and self.log.spec.is_table:
            TableMapping(self.log.spec, env.with_frames(1))
        # Before its frames are stacked, which a list cannot be.
        refuse_conflicts(settings, self.log.spec)
        self.spec = replace(
            self.log.spec.with_frames(settings.frame_stack),
            agents=env.agents if env else 0,
            is_batched=bool(env and env.is_batched),
        )
        if is_new and self._will_train:
            # Play makes up for what a log lacks, but not for what the reader has assumed.
            spoilers = warnings_of(self.log, settings.uses_rewards) if isinstance(settings, LogSettings) else None
            for warning in self.log.remarks if spoilers is None else [*spoilers, *later_inputs(self.log)]:
                log.warning(warning)

    def _find_parent(self, settings: Settings, is_offline: bool) -> None:
        if is_placeholder(target_of(settings.init)):
            raise UsageError(f"This run starts from {settings.init}, which came from Python. Pass it again as init=.")
        self.parent = Parent(settings, self.spec)
        if self.parent.obstacle:
            require_source(target_of(settings.init))
        if is_offline:
            self.parent.require_weights(settings)


def _require_lists(settings: Settings, spec: EnvSpec) -> None:
    """A log may bring its spaces along."""
    for name, given in settings.list_options._asdict().items():
        if given and given != (own := getattr(spec.observations.options, name)):
            raise UsageError(f"{name} is {given!r}, and {settings.data} was recorded with {own or 'none'}.")


def _require_fit_for_team(settings: Settings, agents: int) -> None:
    seats = settings.all_envs * agents
    require_at_most(settings.n_envs * agents, MOST_ENVS, "This run", "agents in its n_envs", "Lower n_envs.")
    if isinstance(settings, ReplaySettings) and settings.buffer_size < (
        least := seats * max(2, settings.actor_rows * bool(settings.actors))
    ):
        raise UsageError(f"With {agents} agents in each environment, buffer_size must be at least {least:,}.")
