"""A PPO that declares tfq's keys again. A run of it is stored, so it must stay as it is."""

from tfq import parts


class Careful(parts.PPO):
    class Settings(parts.PPO.Settings):
        cost_limit: float = 25.0
        overlap: bool = True
