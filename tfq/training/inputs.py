"""What a run learns from, opened and vetted before TensorFlow loads: its environments, its log and its parent."""

import logging
from contextlib import ExitStack

from tfq.algorithms.registry import require_fit
from tfq.config.families import LogSettings
from tfq.config.settings import Settings
from tfq.core.bridge import Bridge
from tfq.core.errors import UsageError
from tfq.core.naming import is_placeholder, target_of
from tfq.data.logs.log import Log
from tfq.data.logs.opening import read_log
from tfq.data.logs.survey import warnings_of
from tfq.evaluation.seating import require_source
from tfq.storage.recipes import training_recipe
from tfq.training.environments import Environments
from tfq.training.parents import Parent

log = logging.getLogger(__name__)


class Inputs:
    def __init__(self, settings: Settings, n_envs: int, kind: str, is_new: bool) -> None:
        self.environments: Environments | None = None
        self.log: Log | None = None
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
            if is_new and settings.init:
                self._find_parent(settings, is_offline)
            self.close = opened.pop_all().close

    def _read(self, settings: Settings, is_offline: bool, is_new: bool) -> None:
        env = self.environments.envs.spec if self.environments else None
        self.log = read_log(settings.data, settings.columns, env, settings.outcomes)
        if env and not is_offline:
            self.log = self.log.in_terms_of(env)
        elif env and self.log.spec.is_table:
            Bridge(self.log.spec, env.with_frames(1))
        self.spec = self.log.spec.with_frames(settings.frame_stack)
        if is_new:
            # Play makes up for what a log lacks, but not for what the reader has assumed.
            spoilers = warnings_of(self.log, settings.uses_rewards) if isinstance(settings, LogSettings) else None
            for warning in self.log.remarks if spoilers is None else spoilers:
                log.warning(warning)

    def _find_parent(self, settings: Settings, is_offline: bool) -> None:
        if is_placeholder(target_of(settings.init)):
            raise UsageError(f"This run starts from {settings.init}, which came from Python. Pass it again as init=.")
        self.parent = Parent(settings, self.spec)
        if self.parent.obstacle:
            require_source(target_of(settings.init))
        if is_offline:
            self.parent.require_weights(settings)
