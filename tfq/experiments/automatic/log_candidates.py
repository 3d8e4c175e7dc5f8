"""Which algorithms to try on a log."""

import logging

from tfq.algorithms.registry import find
from tfq.config.settings import Settings
from tfq.datasets.dataset import Dataset
from tfq.datasets.read import read_dataset
from tfq.experiments.automatic.portfolio import CLONE, Candidate, Shortlist, Wish, in_lanes
from tfq.training.inputs import importing_tensorflow
from tfq.training.request import OpenRequest
from tfq.training.warm_start.parent import stored_run
from tfq.utils.errors import UsageError

log = logging.getLogger(__name__)

# A run that goes on from another keeps these, since its user may never have chosen them.
_OF_CAUTION = ("pessimism", "expectile", "temperature", "conservatism", "evidence", "net_arch", "frame_stack")


# The safest first: each keeps closer to the logged policy than those after it.
_FOR_EPISODES = (
    Wish("bc", 1, CLONE, {"steps": 5_000}),
    Wish("fqi", 1.5, "cautious", {"pessimism": 8.0}),
    Wish("fqi", 1.5),
    Wish("iql", 2, "cautious", {"steps": 20_000, "expectile": 0.7, "temperature": 1.0}),
    Wish("iql", 2, changes={"steps": 20_000}),
    Wish("cql", 2, changes={"steps": 20_000}),
)


def log_of(settings: Settings) -> Dataset:
    with importing_tensorflow():
        return read_dataset(
            settings.data,
            settings.columns,
            None,
            settings.outcomes,
            missing_reward=settings.missing_reward,
            needs_rewards=False,
        )


def log_candidates(request: OpenRequest, seconds: float, cores: int) -> list[Candidate]:
    """Returns the safest first. A log that calls for one algorithm alone gets just that."""

    def settings_of(wish: Wish) -> Settings:
        # A log has only so much to teach, so a run ends at its usual length, however much time is left.
        fields = find(wish.algo).Settings.model_fields
        changes = {"steps": fields["steps"].default, **wish.changes}
        # The others are measured against the clone, so it takes part even without a setting that it lacks.
        values = {key: value for key, value in request.values.items() if key in fields or wish.name != CLONE}
        return request._replace(values=values).settings(wish.algo, changes, seconds)

    plain = request.plain_settings(("bc", "bandit", "fqi", "iql"))
    data = log_of(plain)
    spec = data.spec.with_frames(plain.frame_stack)
    if only := _only_choice(plain, data):
        algo, reason = only
        log.info(f"Choosing {algo}, since {reason}.")
        kept = {key: value for key, value in stored_run(plain.init).items() if key in _OF_CAUTION}
        return [Candidate(algo, settings_of(Wish(algo, changes=kept)))]
    if not (plain.eval_freq and plain.held_out_share):
        raise UsageError("tfq chooses the algorithm on held-out episodes. Give --algo, or keep held_out and eval_freq.")
    shortlist = Shortlist(settings_of)
    for wish in _FOR_EPISODES:
        is_overruled = wish.variant not in ("", CLONE) and request.sets_any(wish.changes.keys() - {"steps"})
        if not (is_overruled or find(wish.algo).refuses(spec)):
            shortlist.consider(wish)
    usable = shortlist.final()
    competing = {} if request.sets_any(["competing_runs"]) else {"competing_runs": len(usable)}
    return in_lanes([each._replace(settings=each.settings.model_copy(update=competing)) for each in usable], cores)


def _only_choice(plain: Settings, data: Dataset) -> tuple[str, str] | None:
    """Returns the algorithm, and the reason."""
    if parent := stored_run(plain.init):
        return parent["algo"], f"only that can take the weights of {plain.init}"
    if not data.has_rewards:
        return "bc", "the log has no rewards"
    # Its own test of the evidence has all rows, where a contest would have a tenth.
    if data.is_one_step and not find("bandit").refuses(data.spec):
        return "bandit", "each decision stands alone"
    return None
