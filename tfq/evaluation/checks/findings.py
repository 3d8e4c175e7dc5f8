"""What `tfq check` has found."""

from dataclasses import dataclass, field


@dataclass(repr=False)
class Findings:
    """What `check` returns. It is true if there is no problem, and printing it gives the command's text.

    Attributes:
        facts: What was understood, such as the spaces and the algorithms that fit, by name.
        warnings: What training would work with, but with a catch.
        problems: What would spoil a run.
    """

    facts: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether there is no problem."""
        return not self.problems

    def __bool__(self) -> bool:
        """Without this, `assert tfq.check(env)` could never fail."""
        return self.ok

    def __repr__(self) -> str:
        lines = [f"{name:15}{fact}" for name, fact in self.facts.items()]
        lines += [f"Warning: {each}" for each in self.warnings] + [f"Problem: {each}" for each in self.problems]
        return "\n".join(lines + ["Ready to train."] * self.ok)
