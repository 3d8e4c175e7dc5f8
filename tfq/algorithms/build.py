"""Building a run's learner, the same in every process."""

from tfq.algorithms.learner import Learner
from tfq.algorithms.registry import find
from tfq.algorithms.sac.learner import SACLearner
from tfq.algorithms.sac.settings import SACSettings
from tfq.config.groups import SmoothSettings, replays_sequences
from tfq.config.settings import Settings
from tfq.envs.imports import import_callable
from tfq.nn.network import seeded_initializers
from tfq.nn.policy import Policy
from tfq.nn.runtime.backend import tf
from tfq.nn.runtime.global_settings import default_settings
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import UsageError
from tfq.utils.references import is_users_code
from tfq.utils.seeding import Stream, integer_seed


def make_learner(settings: Settings, spec: EnvSpec) -> Learner:
    if not tf.executing_eagerly():
        raise UsageError(
            "tfq needs TensorFlow's eager execution, and the script or the environment has switched it off, as "
            "tf.compat.v1.disable_eager_execution does. Build such a model inside `with tf.Graph().as_default()`."
        )
    algorithm = find(settings.algo)
    with seeded_initializers(integer_seed(settings.seed, Stream.WEIGHTS)):
        if is_users_code(settings.encoder):
            # Out here, so that what its module sets stays set for the user, and reaches no network of ours.
            import_callable(settings.encoder)
        with default_settings():
            learner = algorithm.learner(settings, spec)
    if not (isinstance(learner, Learner) and isinstance(getattr(learner, "policy", None), Policy)):
        raise UsageError(f"The learner of {settings.algo} must be a tfq.parts.Learner with a Policy as self.policy.")
    return learner


def require_parts(settings: Settings, learner: Learner) -> None:
    """A user's learner may inherit the settings of parts that only the built-in one makes."""
    policy = learner.policy
    lacks = {
        "recurrent": replays_sequences(settings) and not policy.replays_sequences,
        "use_sde": isinstance(settings, SmoothSettings) and settings.use_sde and "loadings" not in policy.outputs,
        "cost_limit": settings.enforced_budget and not getattr(learner, "costs", None),
        "critic_inputs": settings.critic_inputs and not learner.body.has_informed_critic,
        "crossq": isinstance(settings, SACSettings) and settings.crossq and not isinstance(learner, SACLearner),
    }
    for key, is_lacking in lacks.items():
        if is_lacking:
            raise UsageError(f"{key} needs the networks of the built-in learner, and {settings.algo} has its own.")
