"""Fitting the weights of an earlier run to this one's inputs and actions, so that the policy stays the same."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tfq.nn.distributions import Gaussian
from tfq.nn.encoders import users_encoder
from tfq.nn.network import Network
from tfq.replay.normalization import ObservationNormalizer
from tfq.spaces.actions import BoxFactor
from tfq.spaces.spec import EnvSpec
from tfq.training.loop import Loop
from tfq.training.warm_start.first_layers import CHOICE, FirstLayers, Weights
from tfq.training.warm_start.refit_statistics import Line, line_between, moved_features, refitted
from tfq.utils.errors import UsageError

log = logging.getLogger(__name__)


class Unadaptable(UsageError):
    """Its text completes "cannot start from that run, since"."""


class Adapter:
    """Each method changes every network of the learner, once they hold the old weights."""

    def __init__(self, loop: Loop) -> None:
        self._policy = loop.policy
        self._first_layers = {
            network: FirstLayers(network.model, loop.policy.features, loop.policy.body.critic_features)
            for network in loop.updater.variables.networks()
        }
        self._hidden = {name for layers in self._first_layers.values() for name in layers.hidden}

    def require_fit(self, old: EnvSpec) -> None:
        if self._is_reordered(old) and (self._policy.features.has_images or self._hidden - {CHOICE}):
            raise Unadaptable("it has its observations in another order, which this network cannot follow")
        if not old.actions.has_space_of(self._policy.spec.actions) and not self._can_move_bounds:
            raise Unadaptable(f"it acts in {old.actions.summary}, and this run in {self._policy.spec.actions.summary}")

    def _is_reordered(self, old: EnvSpec) -> bool:
        """A user's encoder takes its inputs by name."""
        is_same = old.observations.seen == self._policy.spec.observations.seen
        return not is_same and not users_encoder(self._policy.network.model)

    @property
    def _can_move_bounds(self) -> bool:
        """A tanh ends at the old bounds, whatever the weights."""
        has_linear_mean = self._policy.kind is Gaussian and "mean/kernel" in self._policy.network.names
        return has_linear_mean and bool(_spreads(self._policy.network)) and CHOICE not in self._hidden

    @contextmanager
    def _weights_of(self, network: Network) -> Iterator[Weights]:
        vector = network.weights.numpy().copy()
        yield network.named(vector)
        if network is self._policy.network:
            self._policy.set_weights(vector)
        else:
            network.weights.assign(vector)

    def follow_spaces(self, old: EnvSpec) -> None:
        if self._is_reordered(old):
            # A critic reads its own inputs after all others.
            last = {feature.leaf.name for feature in self._policy.body.critic_features.values()}
            old_order = sorted((leaf.name for leaf in old.observations.seen), key=last.__contains__)
            for network, layers in self._first_layers.items():
                with self._weights_of(network) as weights:
                    layers.reorder(weights, old_order)
        if not old.actions.has_space_of(actions := self._policy.spec.actions):
            assert old.actions.box and actions.box
            self._move_bounds(old.actions.box, actions.box)

    def _move_bounds(self, old: BoxFactor, new: BoxFactor) -> None:
        was, now = old.scaling, new.scaling
        slope = now.half_range / was.half_range
        intercept = (now.centre - was.centre + (now.anchor - was.anchor)) / was.half_range
        self._rescale({CHOICE: Line(slope, intercept)})
        network = self._policy.network
        with self._weights_of(network) as weights:
            # Without `scale_actions`, the mean is in the environment's units.
            if not any(layer.name == "mean_as_choice" for layer in network.model.layers):
                weights["mean/kernel"] /= slope
                weights["mean/bias"][:] = (weights["mean/bias"] - intercept) / slope
            for name in _spreads(network):
                weights[name] -= np.log(slope)

    def refit(self, fresh: ObservationNormalizer, narrowest: float) -> list[str]:
        """Takes the `fresh` statistics for the features that have moved, and returns the inputs that have any."""
        normalizer = self._policy.normalizer
        state, lines = normalizer.state(), dict[str, Line]()
        for name in normalizer.of_numbers:
            old, new = normalizer.moments[name], fresh.moments[name]
            if old.count and new.count:
                moved = moved_features(old, new, narrowest)
                state[name] = refitted(old, new, moved)
                if moved.any():
                    lines[name] = line_between(old, new, moved)
            elif new.count:
                state[name] = new.state()
        normalizer.restore(state)
        self._rescale(lines)
        return list(lines)

    def _rescale(self, lines: dict[str, Line]) -> None:
        for network, layers in self._first_layers.items():
            with self._weights_of(network) as weights:
                layers.rescale(weights, lines)


def _spreads(network: Network) -> list[str]:
    return [name for name in network.names if name.startswith("log_std/")]
