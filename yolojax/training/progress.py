"""How far a run has come. With the state, this is all that a checkpoint holds."""

from dataclasses import dataclass, field

from yolojax.training.step import Outcome


@dataclass
class Progress:
    step: int = 0  # steps done
    best: float | None = None  # fitness
    best_epoch: int = 0
    validated_epoch: int = 0
    skipped: int = 0  # non-finite steps
    streak: int = 0  # of those, in a row until now
    overflow: int = 0
    sums: dict[str, float] = field(default_factory=dict)  # of the loss terms since the last log line
    summed: int = 0
    starting_scores: dict[str, float | None] | None = (
        None  # of the `init` weights, if any of their classes carried over
    )

    def add(self, outcome: Outcome) -> None:
        self.step += 1
        self.overflow += int(outcome.overflow)
        if not outcome.finite:
            self.skipped, self.streak = self.skipped + 1, self.streak + 1
            return
        self.streak, self.summed = 0, self.summed + 1
        self.sums = {name: self.sums.get(name, 0) + float(value) for name, value in outcome.terms.items()}

    def take_losses(self) -> dict[str, float | None]:
        """Means since the last call."""
        means = {f"loss_{name}": total / self.summed for name, total in self.sums.items()}
        self.sums, self.summed = {}, 0
        return {"loss": sum(means.values()) if means else None, **means}
