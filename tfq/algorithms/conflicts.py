"""The one table of features that cannot be combined. `tools/settings_reference.py` prints it in the reference."""

from collections.abc import Callable
from typing import NamedTuple

from tfq.algorithms.sac.settings import SACSettings
from tfq.config.fields import is_on
from tfq.config.groups import LogSettings, RolloutSettings
from tfq.config.redeclaring import keys_of_tfq
from tfq.config.settings import Settings
from tfq.envs.plant import MAY_TURN_ILLEGAL, NO_BATCH, NO_TEAM
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import UsageError
from tfq.utils.references import is_users_code


class Plan(NamedTuple):
    """What is known of a run so far. Its settings are known first, and its spaces once its inputs are open."""

    settings: Settings
    spec: EnvSpec | None
    has_transforms: bool


class Feature(NamedTuple):
    name: str
    is_in: Callable[[Plan], object]


class Conflict(NamedTuple):
    one: Feature
    other: Feature
    reason: str
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.one.name} cannot be combined with {self.other.name}, since {self.reason}. {self.remedy}".strip()


def _switched_on(key: str) -> Feature:
    """A key that a user's algorithm has added under the same name is not this feature."""
    return Feature(key, lambda plan: key in keys_of_tfq(type(plan.settings)) and is_on(plan.settings, key))


def _given(key: str) -> Feature:
    return Feature(key, lambda plan: getattr(plan.settings, key))


def _sac_with(name: str, test: Callable[[SACSettings], bool]) -> Feature:
    return Feature(name, lambda plan: isinstance(plan.settings, SACSettings) and test(plan.settings))


ACTORS = _switched_on("actors")
CROSSQ = _switched_on("crossq")
DATA = _switched_on("data")
HER = _switched_on("her")
LIFE_LOSS = _switched_on("terminal_on_life_loss")
NOISE = _switched_on("noise_type")
RECURRENT = _switched_on("recurrent")
SDE = _switched_on("use_sde")
RANDOMIZE, SENSOR_NOISE, DELAY = map(_given, ("randomize", "observation_noise", "action_delay"))
LAST_ACTIONS = tuple(map(_given, ("action_rate_limit", "action_change_cost", "action_history")))
CHANGE_COST = LAST_ACTIONS[1]
CRITIC_INPUTS = _given("critic_inputs")
CHOOSE_FROM = _given("choose_from")
COST_LIMIT = Feature("cost_limit", lambda plan: plan.settings.enforced_budget)
FRAME_STACK = Feature("frame_stack", lambda plan: plan.settings.frame_stack > 1)
LEFT_TO_ALGO = Feature("left_to_algo", lambda plan: plan.settings.left_to_algo)
OWN_ENCODER = Feature("An encoder of your own", lambda plan: is_users_code(plan.settings.encoder))
PINK_NOISE = _sac_with("noise_type=pink", lambda settings: settings.noise_type == "pink")
QUANTILES = _sac_with("n_quantiles", lambda settings: settings.n_quantiles > 1)

BUILT_IN = Feature("a built-in algorithm", lambda plan: not is_users_code(plan.settings.algo))
OFFLINE = Feature("an offline algorithm", lambda plan: isinstance(plan.settings, LogSettings))
NO_CRITIC = Feature("an algorithm without a separate critic", lambda plan: len(plan.settings.towers) < 2)
ON_POLICY = Feature("an on-policy algorithm", lambda plan: isinstance(plan.settings, RolloutSettings))

LIST = Feature("a list in the observation", lambda plan: plan.spec and plan.spec.observations.lists)
MASK = Feature("an action mask", lambda plan: plan.spec and plan.spec.observations.mask_source)
BATCHED = Feature("a batched environment", lambda plan: plan.spec and plan.spec.is_batched)
TEAM = Feature("a team", lambda plan: plan.spec and plan.spec.agents)
TEAM_IN_TRAINING = Feature("a team", lambda plan: TEAM.is_in(plan) and not OFFLINE.is_in(plan))
DISCRETE_SAC = Feature(
    "a Discrete action in SAC",
    lambda plan: isinstance(plan.settings, SACSettings) and plan.spec and plan.spec.actions.space == "Discrete",
)

TRANSFORMS = Feature("transforms", lambda plan: plan.has_transforms)

CONFLICTS = (
    Conflict(
        DATA,
        ON_POLICY,
        "A2C, PPO and their like learn from their own latest steps alone",
        "Train bc or iql on the log, and start from that run with --init.",
    ),
    Conflict(TRANSFORMS, DATA, "they do not reach logged steps", "Change the table."),
    Conflict(ACTORS, OFFLINE, "it learns from a log and has no use for actors"),
    Conflict(HER, TRANSFORMS, "they would not reach the relabelled rewards"),
    Conflict(HER, TEAM, "a goal is relabelled for one agent alone"),
    Conflict(COST_LIMIT, TEAM, "costs are counted for one agent alone"),
    Conflict(LIFE_LOSS, TEAM_IN_TRAINING, "its agents end one by one"),
    Conflict(FRAME_STACK, LIST, "its items change from step to step", "Use recurrent."),
    Conflict(OWN_ENCODER, LIST, "tfq's own attention has to read the items"),
    Conflict(CROSSQ, RECURRENT, "its batch statistics need independent steps"),
    Conflict(SDE, PINK_NOISE, "both replace the policy's draws"),
    Conflict(QUANTILES, DISCRETE_SAC, "its critics give one value for each action"),
    Conflict(CROSSQ, DISCRETE_SAC, "its critics take no action as an input"),
    Conflict(NOISE, DISCRETE_SAC, "noise is added to continuous actions only"),
    *(Conflict(each, TEAM, NO_TEAM) for each in (RANDOMIZE, SENSOR_NOISE, DELAY, *LAST_ACTIONS)),
    *(Conflict(each, BATCHED, NO_BATCH) for each in (RANDOMIZE, SENSOR_NOISE, DELAY)),
    Conflict(HER, BATCHED, "tfq asks a single environment for the rewards of other goals"),
    Conflict(DELAY, MASK, MAY_TURN_ILLEGAL),
    Conflict(DELAY, CHOOSE_FROM, MAY_TURN_ILLEGAL),
    *(Conflict(each, CHOOSE_FROM, "an index stands for another item in each step") for each in LAST_ACTIONS),
    *(Conflict(each, DATA, "logged steps do not hold the last actions") for each in LAST_ACTIONS),
    Conflict(CHANGE_COST, HER, "it would not reach the relabelled rewards"),
    Conflict(CRITIC_INPUTS, NO_CRITIC, "nothing would read them", "Use ppo, a2c, sac or td3."),
    Conflict(CRITIC_INPUTS, OFFLINE, "its critics judge the policy on the log's own inputs"),
    Conflict(LEFT_TO_ALGO, BUILT_IN, "tfq applies all of its settings"),
)


def refuse_conflicts(settings: Settings, spec: EnvSpec | None = None, *, has_transforms: bool = False) -> None:
    """Raises for the first conflict among what is known. Call it whenever one of the arguments becomes known."""
    plan = Plan(settings, spec, has_transforms)
    for conflict in CONFLICTS:
        if conflict.one.is_in(plan) and conflict.other.is_in(plan):
            raise UsageError(str(conflict))
