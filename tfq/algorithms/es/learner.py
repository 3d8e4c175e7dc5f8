"""The update of evolution strategies."""

from tfq.algorithms.es.memory import Pairs
from tfq.algorithms.es.population import noise_table
from tfq.algorithms.es.settings import ESSettings
from tfq.algorithms.learner import Clock, Learner, Minibatches, Update
from tfq.nn.distributions import Categorical, Deterministic
from tfq.nn.heads import actor_head
from tfq.nn.optimizers import Adam
from tfq.nn.policy import Policy
from tfq.nn.runtime.backend import tf
from tfq.spaces.spec import EnvSpec

# Large weights would saturate the actions, and then no perturbation changes anything.
_WEIGHT_DECAY = 0.2


class ESLearner(Learner):
    def __init__(self, settings: ESSettings, spec: EnvSpec) -> None:
        super().__init__(settings, spec)
        self.policy = Policy(self.body, actor_head(self.body, Categorical if spec.actions.discrete else Deterministic))
        network = self.policy.network
        # With no preference of its own at first, every perturbation tries another policy.
        named = network.named(self.policy.weights.copy())
        heads = tuple(f"{name}/" for name in self.policy.kind.outputs)
        self.policy.set_weights(
            network.joined({name: each * (not name.startswith(heads)) for name, each in named.items()})
        )
        self.optimizer = Adam(network.weights, settings.max_grad_norm, weight_decay=_WEIGHT_DECAY)
        self._table = noise_table(settings.seed, len(self.policy.weights))

    def prepare(self, drawn: Pairs, clock: Clock) -> Minibatches:
        return Minibatches(1, lambda _: drawn)

    def update(self, batch: Pairs, clock: Clock) -> Update:
        perturbations = tf.gather(self._table, batch.place[:, None] + tf.range(len(self.policy.weights)))
        self.optimizer.step(-tf.reduce_mean(batch.gain[:, None] * perturbations, 0), clock.learning_rate)
        return Update({"tied_pairs": tf.reduce_mean(tf.cast(batch.gain == 0, tf.float32))})
