"""Small operations problems whose optimum can be computed. Each has a trait that breaks somebody's defaults."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from operations.task import LinearQuadratic, State, Task, normal, poisson, uniform

Random = np.random.Generator
Moved = tuple[State, Any, Any]


# Arithmetic alone, which is fast on one episode's numbers and also works on arrays.
def least(a: Any, b: Any) -> Any:
    return (a + b - abs(a - b)) / 2


def most(a: Any, b: Any) -> Any:
    return (a + b + abs(a - b)) / 2


def between(low: Any, x: Any, high: Any) -> Any:
    return least(most(x, low), high)


def amount(low: float, high: float, width: int = 1) -> Box:
    return Box(low, high, (width,), np.float32)


class Reorder(Task):
    """Stock with a fixed cost for each order, and noisy demand."""

    horizon, action_space, luck, grid = 60, Discrete(25), [poisson(4)], [np.arange(41)]

    def start(self, random: Random) -> State:
        return (random.integers(10),)

    def move(self, time: int, state: State, action: Any, *luck: Any) -> Moved:
        stock = least(state[0] + action, 40)
        left = most(stock - luck[0], 0)
        return (left,), 5 * (stock - left) - 2 * action - 12 * (action > 0) - 0.3 * left, False


class LostSales(Task):
    """Orders take two steps, and demand that finds no stock is lost (Zipkin 2008)."""

    horizon, action_space, luck, grid = 100, Discrete(16), [poisson(5)], [np.arange(36), np.arange(16)]
    penalty = 4

    def start(self, random: Random) -> State:
        return 5, 5

    def move(self, time: int, state: State, action: Any, *luck: Any) -> Moved:
        stock, arriving = state
        left = most(stock - luck[0], 0)
        return (left + arriving, action), -left - self.penalty * (luck[0] - stock + left), False


class BloodBank(Task):
    """Stock spoils after two steps. The order is a real number."""

    is_held_out = True
    horizon, action_space, luck, grid = 50, amount(0, 20), [normal()], [np.linspace(0, 20, 41), np.linspace(4, 12, 17)]

    def start(self, random: Random) -> State:
        return 0.0, random.uniform(4, 12)

    def move(self, time: int, state: State, action: Any, *luck: Any) -> Moved:
        old, forecast = state
        demand = most(forecast + 2 * luck[0], 0)
        unmet = most(demand - old, 0)
        fresh = most(action - unmet, 0)
        cost = 3 * action + 10 * most(unmet - action, 0) + 4 * most(old - demand, 0) + 0.5 * fresh
        return (fresh, between(4, 8 + 0.8 * (forecast - 8) + luck[0], 12)), -cost, False


class Seats(Task):
    """A horizon of 200 steps that ends for good, and late customers pay more."""

    horizon, ends_for_good, action_space, luck = 200, True, Discrete(2), [uniform(8)]
    grid = (np.arange(41), np.linspace(1 / 16, 15 / 16, 8))

    def start(self, random: Random) -> State:
        return 40, 7 / 16

    def fare(self, time: int, wealth: Any) -> Any:
        return (80 + 0.6 * time) * (0.5 + wealth)

    def observe(self, time: int, state: State) -> list[Any]:
        return [state[0], self.fare(time, state[1]), self.horizon - time]

    def move(self, time: int, state: State, action: Any, *luck: Any) -> Moved:
        sold = action * (state[0] > 0)
        return (state[0] - sold, luck[0]), sold * self.fare(time, state[1]), False


class Markdown(Task):
    """Pricing a season's stock under noisy demand."""

    horizon, ends_for_good, action_space, luck, grid = 30, True, amount(10, 100), [normal()], [np.linspace(0, 300, 151)]

    def start(self, random: Random) -> State:
        return (random.uniform(40, 300),)

    def move(self, time: int, state: State, action: Any, *luck: Any) -> Moved:
        demand = 40 * 2.718 ** (-action / (36 - 0.6 * time)) * most(1 + 0.4 * luck[0], 0)
        sold = least(demand, state[0])
        return (state[0] - sold,), sold * action, False


class GasStore(Task):
    """A store is filled in spring and pays 180 steps later. Emptying it at once pays first."""

    horizon, ends_for_good, action_space, luck = 360, True, amount(-1, 1), [normal(3)]
    grid, episodes = (np.linspace(0, 100, 51), np.linspace(-6, 6, 9)), 200

    def start(self, random: Random) -> State:
        return 30.0, 0.0

    def price(self, time: int, shock: Any) -> Any:
        return 30 - 6 * float(np.sin(2 * np.pi * time / 360)) + shock

    def observe(self, time: int, state: State) -> list[Any]:
        return [state[0], self.price(time, state[1]), self.horizon - time]

    def move(self, time: int, state: State, action: Any, *luck: Any) -> Moved:
        level = between(0, state[0] + 2 * action, 100)
        bought = level - state[0]
        return (level, 0.9 * state[1] + 0.4 * luck[0]), -bought * self.price(time, state[1]) - abs(bought), False


class Battery(Task):
    """Trading on a noisy price, with rewards near 1e-4."""

    horizon, action_space, luck, grid = 96, amount(-1, 1), [normal(5)], (np.linspace(0, 1, 21), np.linspace(-4, 4, 25))
    episodes = 500

    def start(self, random: Random) -> State:
        return 0.0, random.normal()

    def move(self, time: int, state: State, action: Any, *luck: Any) -> Moved:
        charge = between(0, state[0] + 0.25 * action, 1)
        bought = charge - state[0]
        return (charge, 0.8 * state[1] + 0.6 * luck[0]), -2e-4 * (bought * (2 + state[1]) + bought**2), False


class Maintenance(Task):
    """Run, service or replace a machine. A breakdown is rare and dear."""

    horizon, action_space, grid, episodes = 100, Discrete(3), [np.arange(21)], 4000
    luck = (uniform(3), (np.arange(21) + 0.5, np.diff([*(np.arange(21) ** 2 / 5000), 1])))

    def start(self, random: Random) -> State:
        return (random.integers(8),)

    def move(self, time: int, state: State, action: Any, *luck: Any) -> Moved:
        wear = (action == 0) * state[0] + (action == 1) * most(state[0] - 3, 0)
        breaks = luck[1] < wear
        after = (1 - breaks) * least(wear + (luck[0] > 0.3) + (luck[0] > 0.7), 20)
        return (after,), 10 - 14 * (action == 1) - 30 * (action == 2) - 500 * breaks, False


class Offer(Task):
    """One decision, with a reward one time in twelve, and inputs of no use."""

    horizon, ends_for_good, action_space, useless_inputs, episodes = 1, True, Discrete(4), 6, 50_000
    luck, grid = [uniform(200)], [np.arange(2)] * 2

    def start(self, random: Random) -> State:
        return tuple(random.standard_normal(2))

    def move(self, time: int, state: State, action: Any, *luck: Any) -> Moved:
        appeal = (action == 1) * state[0] - (action == 2) * state[0] + (action == 3) * state[1]
        return state, 1.0 * (luck[0] < 1 / (1 + 2.718 ** (2.45 - 0.35 * appeal))), False


class SlowHeater(LinearQuadratic):
    """Actions take effect six steps late."""

    horizon, action_space, luck = 100, amount(-2, 2), [normal()]
    dynamics = np.eye(7, k=1) * np.array([0.3, *[1] * 6])[:, None] + np.diag([0.97, *[0] * 6])
    control, state_cost, action_cost = np.eye(7)[:, -1:], np.diag([1.0, *[0] * 6]), np.array([[0.5]])

    def start(self, random: Random) -> State:
        return (random.normal(0, 1.5), *[0.0] * 6)

    def move(self, time: int, state: State, action: Any, *luck: Any) -> Moved:
        error = 0.97 * state[0] + 0.3 * state[1] + 0.25 * luck[0]
        return (error, *state[2:], action), -(error**2) - 0.5 * action**2, False


class Dosing(Task):
    """Each batch needs a precise dose."""

    horizon, action_space, luck, grid = 20, amount(0, 500), [uniform(21)], [np.linspace(0, 1, 43)]
    options = np.linspace(0, 500, 1001)

    def start(self, random: Random) -> State:
        return (random.random(),)

    def move(self, time: int, state: State, action: Any, *luck: Any) -> Moved:
        return (luck[0],), -abs(action - 120 - 200 * state[0] ** 2) / 100, False


class Boiler(Task):
    """More fire pays more, and too much ends the episode."""

    horizon, action_space, luck, grid = 150, amount(0, 1), [normal(5)], [np.linspace(0, 10, 101), np.linspace(0, 1, 11)]
    episodes = 500

    def start(self, random: Random) -> State:
        return random.uniform(2, 6), 0.5

    def move(self, time: int, state: State, action: Any, *luck: Any) -> Moved:
        pressure, draw = state
        after = most(pressure * (0.95 - 0.2 * draw) + 2.5 * action + 0.1 * luck[0], 0)
        return (after, between(0, 0.5 + 0.9 * (draw - 0.5) + 0.1 * luck[0], 1)), pressure * draw - action, after > 10


class Staffing(Task):
    """How many desks to open for a queue. A mask lets that change by two at most."""

    horizon, action_space, luck, grid = 100, Discrete(9), [poisson(4)], [np.arange(41), np.arange(9)]
    useless_inputs = 2

    def start(self, random: Random) -> State:
        return random.integers(10), 4

    def legal(self, state: State) -> np.ndarray:
        return np.abs(np.arange(9) - np.asarray(state[1])[..., None]) <= 2

    def move(self, time: int, state: State, action: Any, *luck: Any) -> Moved:
        waiting = between(0, state[0] + luck[0] - action, 40)
        return (waiting, action), -waiting - 3 * action - 1.5 * abs(action - state[1]), False


class HouseSale(Task):
    """Optimal stopping: each step of waiting costs, and the end pays."""

    horizon, ends_for_good, action_space, luck, episodes = 40, True, Discrete(2), [uniform(40)], 4000
    grid = (np.linspace(1 / 80, 79 / 80, 40),)

    def start(self, random: Random) -> State:
        return (random.random(),)

    def observe(self, time: int, state: State) -> list[Any]:
        return [300_000 + 60_000 * state[0], self.horizon - time]

    def move(self, time: int, state: State, action: Any, *luck: Any) -> Moved:
        sells = (action == 1) | (time == self.horizon - 1)
        return (luck[0],), sells * (300_000 + 60_000 * state[0]) - 400, sells


class Dispatch(Task):
    """Each job goes to one of three machines of unlike speed. A mask bars the full ones."""

    is_held_out = True
    horizon, action_space, luck, grid = 100, Discrete(4), [uniform(2), uniform(3), uniform(4)], [np.arange(7)] * 3

    def start(self, random: Random) -> State:
        return 0, 0, 0

    def legal(self, state: State) -> np.ndarray:
        return np.stack([*state, 0 * state[0]], -1) < 6

    def move(self, time: int, state: State, action: Any, *luck: Any) -> Moved:
        finishes = luck[0] < 0.5, luck[1] < 0.3, luck[2] < 0.25
        after = tuple(most(state[k] + (action == k) - finishes[k], 0) for k in range(3))
        return after, -sum(after) - 8 * (action == 3), False


class Bidding(Task):
    """A hundred bids to choose from, under a budget."""

    is_held_out = True
    horizon, ends_for_good, action_space, luck = 40, True, Discrete(100), [uniform(5), uniform(10)]
    grid = (np.linspace(0, 500, 51), np.linspace(0.1, 0.9, 5))

    def start(self, random: Random) -> State:
        return 500.0, 0.5

    def move(self, time: int, state: State, action: Any, *luck: Any) -> Moved:
        price = 100 * luck[1]
        wins = (action >= price) & (state[0] >= price)
        return (state[0] - wins * price, luck[0]), wins * state[1] ** 2, False


class Forklift(Task):
    """The only reward comes at the dock, and is smaller the later it comes."""

    horizon, ends_for_good, action_space, luck, grid = 50, True, Discrete(4), [uniform(10)], [np.arange(9)] * 2

    def start(self, random: Random) -> State:
        return random.integers(9), random.integers(3)

    def move(self, time: int, state: State, action: Any, *luck: Any) -> Moved:
        moves = luck[0] > 0.1
        x = between(0, state[0] + moves * (1 * (action == 0) - (action == 1)), 8)
        y = between(0, state[1] + moves * (1 * (action == 2) - (action == 3)), 8)
        has_docked = (x == 6) & (y == 7)
        return (x, y), has_docked * (1 - time / 100), has_docked


class TwoTanks(LinearQuadratic):
    """Two coupled levels, seen with a large offset, and rewards in the millions."""

    is_held_out = True
    horizon, action_space, luck, useless_inputs = 80, amount(-3, 3, 2), [normal(), normal()], 3
    dynamics, control = np.array([[0.9, 0.1], [0.15, 0.85]]), np.array([[0.3, 0.1], [-0.1, 0.2]])
    state_cost, action_cost = np.eye(2), 0.3 * np.eye(2)

    def start(self, random: Random) -> State:
        return tuple(random.standard_normal(2))

    def observe(self, time: int, state: State) -> list[Any]:
        return [5000 + 20 * state[0], 0.3 + 0.001 * state[1]]

    def move(self, time: int, state: State, action: Any, *luck: Any) -> Moved:
        (first, second), (u, v) = state, action
        after = (
            0.9 * first + 0.1 * second + 0.3 * u + 0.1 * v + 0.2 * luck[0],
            0.15 * first + 0.85 * second - 0.1 * u + 0.2 * v + 0.2 * luck[1],
        )
        return after, 5e6 - 1e6 * (after[0] ** 2 + after[1] ** 2 + 0.3 * (u**2 + v**2)), False


class Fishery(Task):
    """A catch pays now, and a stock that collapses ends the episode."""

    is_held_out = True
    horizon, action_space, luck, grid = 100, amount(0, 400), [normal()], [np.linspace(0, 1500, 151)]

    def start(self, random: Random) -> State:
        return (random.uniform(200, 900),)

    def move(self, time: int, state: State, action: Any, *luck: Any) -> Moved:
        catch = least(action, state[0])
        left = state[0] - catch
        after = (left + 0.3 * left * (1 - left / 1000)) * (1 + 0.08 * luck[0])
        return (after,), catch - catch**2 / 1000, after < 100


class Project(Task):
    """Every step costs until the work is done, and haste makes waste. Its end pays to reach."""

    is_held_out = True
    horizon, action_space, luck, grid = 120, Discrete(5), [uniform(5)], [np.linspace(0, 100, 51), np.linspace(0, 1, 21)]

    def start(self, random: Random) -> State:
        return 100.0, 0.0

    def move(self, time: int, state: State, action: Any, *luck: Any) -> Moved:
        work, fatigue = state
        left = work - action * (1 - fatigue**2) * (1 + luck[0])
        tired = between(0, fatigue + 0.06 * action - 0.3 * (action == 0), 1)
        return (left, tired), -3 - 0.5 * action, left <= 0


class Irrigation(Task):
    """Water costs all season, and only the harvest pays."""

    is_held_out = True
    horizon, ends_for_good, action_space, luck = (
        90,
        True,
        amount(0, 20),
        [(np.array([0, 8, 25]), np.array([0.8, 0.15, 0.05]))],
    )
    grid, episodes = (np.linspace(0, 100, 41), np.linspace(0, 90, 7)), 500

    def start(self, random: Random) -> State:
        return random.uniform(30, 70), 0.0

    def move(self, time: int, state: State, action: Any, *luck: Any) -> Moved:
        moisture = least(0.9 * state[0] + action + luck[0], 100)
        crop = state[1] + most(1 - ((moisture - 55) / 30) ** 2, 0)
        return (moisture, crop), -0.5 * action + (time == self.horizon - 1) * 10 * crop, False


TASKS: dict[str, type[Task]] = {
    each.__name__: each for each in list(globals().values()) if isinstance(each, type) and hasattr(each, "horizon")
}
