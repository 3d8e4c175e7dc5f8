"""Environments with a Dict action, with a list, and with a team."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from toys import box


class Workshop(gym.Env):
    """Each leaf of the action earns up to 1 for following the sign that is observed. Tool 3 is never legal."""

    observation_space = box(-1, 1, (1,))
    action_space = spaces.Dict(
        {
            "arm": spaces.Tuple([box(-2, 2, (1,)), spaces.MultiBinary(2)]),
            "count": box(0, 4, (), np.int32),
            "tool": spaces.Discrete(3, start=1),
        }
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def observe(self):
        self.sign = self.np_random.choice([-1, 1])
        return np.float32([self.sign])

    def action_masks(self):
        return {"tool": np.int8([1, 1, 0])}

    def step(self, action):
        assert self.action_space.contains(action) and action["tool"] != 3, action
        (push, bits), best = action["arm"], workshop_rule(np.float32([self.sign]))
        reward = 2 - abs(push[0] - self.sign) - abs(int(action["count"]) - best["count"]) / 2
        reward += (bits == best["arm"][1]).mean() + (action["tool"] == best["tool"])
        self.steps += 1
        return self.observe(), reward, self.steps == 5, False, {}


def workshop_rule(observation):
    is_up = int(observation[0] > 0)
    return {"arm": (observation, np.int8([is_up, 1])), "count": 1 + 2 * is_up, "tool": 1 + is_up}


class Queue(gym.Env):
    """Each step offers up to `most` new jobs, and pays 1 for the largest. With `masked`, those of kind 3 are barred."""

    def __init__(self, most=5, stack=False, padded=False, masked=False, fewest=0):
        self.most, self.stack, self.padded, self.masked, self.fewest = most, stack, padded, masked, fewest
        job = spaces.Dict({"size": box(100, 200, ()), "kind": spaces.Discrete(3, start=1)})
        jobs = gym.vector.utils.batch_space(job, most) if padded else spaces.Sequence(job, stack=stack)
        self.observation_space = spaces.Dict({"jobs": jobs, "clock": box(0, 5, (1,))})
        self.action_space = spaces.Discrete(most)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe()

    def observe(self):
        count = self.np_random.integers(max(self.fewest, self.padded), self.most + 1)
        sizes, kinds = np.float32(self.np_random.uniform(100, 200, count)), self.np_random.integers(1, 4, count)
        kinds[:1] = 1
        self.sizes = np.where(self.masked & (kinds == 3), 0, sizes)
        jobs, mask = {"size": sizes, "kind": kinds}, np.pad(self.sizes > 0, (0, self.most - count))
        if self.padded:
            jobs = {key: np.pad(each, (0, self.most - count), "edge") for key, each in jobs.items()}
        elif not self.stack:
            jobs = tuple({"size": np.array(size), "kind": kind} for size, kind in zip(sizes, kinds, strict=True))
        info = {"action_mask": mask} if self.masked or self.padded else {}
        return {"jobs": jobs, "clock": np.float32([self.steps])}, info

    def step(self, action):
        assert self.sizes[action] if len(self.sizes) else action == 0
        reward = not len(self.sizes) or self.sizes[action] == self.sizes.max()
        self.steps += 1
        observation, info = self.observe()
        return observation, float(reward), False, self.steps == 5, info


def largest_job(observation):
    return int(np.argmax([job["size"] for job in observation["jobs"]] or [0]))


class Relay(ParallelEnv):
    """Each agent is shown a cue when it joins, and earns 1 for each step on which it acts on that cue.

    It observes the cue, its seat and the time. With `fades`, the cue is shown only once.
    """

    possible_agents = ("ann", "bob", "cy")
    # For each stay: the agent, the step at which it joins and the one at which it leaves, and whether it is cut off.
    STAYS = (("ann", 0, 2, False), ("bob", 0, 5, True), ("cy", 1, 4, False), ("ann", 3, 6, False))
    DECISIONS = 13

    def __init__(self, fades=False, continuous=False, masked=False):
        self.fades, self.continuous, self.masked = fades, continuous, masked

    def observation_space(self, agent):
        return box(-1, 6, (3,))

    def action_space(self, agent):
        return box(-1, 1, ()) if self.continuous else spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.random, self.now, self.agents, self.cues = np.random.default_rng(seed), 0, [], {}
        observations = self.observe()
        return observations, self.infos(observations)

    def observe(self):
        before, self.agents = self.agents, [name for name, start, end, _ in self.STAYS if start <= self.now < end]
        self.cues |= {name: self.random.choice([-1, 1]) for name in self.agents if name not in before}
        shown = {name: self.cues[name] * (not self.fades or name not in before) for name in before + self.agents}
        return {name: np.float32([cue, self.possible_agents.index(name), self.now]) for name, cue in shown.items()}

    def infos(self, names):
        return {name: {"cost": 1} | ({"action_mask": np.int8([1, 1, 0])} if self.masked else {}) for name in names}

    def step(self, actions):
        assert sorted(actions) == sorted(self.agents)
        assert all(self.action_space(name).contains(each) for name, each in actions.items())
        assert not (self.masked and 2 in actions.values())
        rewards = {name: float((each > 0) == (self.cues[name] > 0)) for name, each in actions.items()}
        self.now += 1
        cut = {name: is_cut for name, _, end, is_cut in self.STAYS if end == self.now}
        observations = self.observe()
        terminations, truncations = ({name: cut.get(name) is flag for name in observations} for flag in (False, True))
        return observations, rewards, terminations, truncations, self.infos(observations)


def follow_cue(observation):
    return int(observation[0] > 0)
