"""What `tfq check` has found."""

from dataclasses import dataclass, field


@dataclass(repr=False)
class Findings:
    facts: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)  # training works, with a catch
    problems: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        """Or `assert tfq.check(env)` could never fail."""
        return self.ok

    def __repr__(self) -> str:
        lines = [f"{name:15}{fact}" for name, fact in self.facts.items()]
        lines += [f"Warning: {each}" for each in self.warnings] + [f"Problem: {each}" for each in self.problems]
        return "\n".join(lines + ["Ready to train."] * self.ok)
