"""What is wrong with a data set, gathered so that the user hears of it once."""

from collections import defaultdict

from yolojax.base.errors import BadFile, Problem, UserError

PREFIXED_SPLITS = "split folders with a prefix"  # a revision that moves images between splits


class Report:
    """Collects notes and problems while a data set is opened."""

    def __init__(self) -> None:
        self._notes: list[str] = []
        self._problems: list[Problem] = []
        self.revisions: set[str] = set()
        self._counted: dict[str, list[str]] = defaultdict(list)

    def note(self, text: str) -> None:
        self._notes.append(text)

    def count(self, kind: str, file: str) -> None:
        """One more of something ordinary. Each kind becomes one note."""
        self._counted[kind].append(file)

    def warn(self, kind: str, file: str, cause: str, line: int | None = None) -> None:
        """A fault that was put right or passed over."""
        self.count(kind, file)
        self._problems.append(Problem(file, line, cause, fatal=False))

    def revise(self, rule: str) -> None:
        """A rule applied that runs of format 1 lacked, so they took this same data for other images or boxes."""
        self.revisions.add(rule)

    def reject(self, error: BadFile) -> None:
        self.count("broken files left out", error.problem.file)
        self._problems.append(error.problem)

    def notes(self) -> list[str]:
        counts = [f"{kind}: {len(files):,} (first: {min(files)})" for kind, files in sorted(self._counted.items())]
        return [*dict.fromkeys(self._notes), *counts]

    def problems(self) -> list[Problem]:
        """The fatal ones first."""
        return sorted(self._problems, key=lambda problem: (not problem.fatal, problem.file, problem.line or 0))

    def raise_if_fatal(self, advice: str) -> None:
        if fatal := [problem for problem in self.problems() if problem.fatal]:
            more = f" (and {len(fatal) - 1:,} more; `yolojax check` lists them)" if len(fatal) > 1 else ""
            raise UserError(f"{fatal[0]}{more}. {advice}")
