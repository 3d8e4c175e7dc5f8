"""The part of an observation that only the critics see, as in an asymmetric actor-critic (Pinto et al. 2018)."""

from collections.abc import Sequence

from tfq.spaces.action_memory import LAST_ACTIONS
from tfq.spaces.observations import MASK, Leaf, ObservationSpec
from tfq.utils.errors import UsageError, suggestion


def critic_leaves(spec: ObservationSpec, keys: Sequence[str]) -> list[Leaf]:
    """Returns the leaves that lie at or below these keys, in the order of the observation."""
    if not keys:
        return []
    observed = [leaf for leaf in spec.leaves if leaf.name not in (MASK, LAST_ACTIONS)]
    names = set[str]()
    for key in keys:
        below = [leaf for leaf in observed if f"{leaf.key}.".startswith(f"{key}.")]
        if not below:
            known = dict.fromkeys(leaf.key for leaf in observed)
            raise UsageError(
                f"critic_inputs names {key!r}, and the observation has {', '.join(known):.200}.{suggestion(key, known)}"
            )
        if any(leaf.items for leaf in below):
            raise UsageError(f"critic_inputs names {key!r}, which holds a list. A critic takes arrays of a fixed size.")
        names |= {leaf.name for leaf in below}
    if len(names) == len(observed):
        raise UsageError("critic_inputs names the whole observation, which leaves the policy nothing to see.")
    return [leaf for leaf in observed if leaf.name in names]
