"""`python -m yolojax.train`"""

import signal
from typing import Annotated, Any

import typer
from typer import Argument, Option

from yolojax.base import signals
from yolojax.cli import command

# Not 143, which tells a scheduler that the run has got further and is worth starting again.
NO_PROGRESS = signals.Exit(75, "Stopped by SIGTERM before the first step, so there is nothing new to save.")


def main(
    config: Annotated[str | None, Argument(help="A YAML file, or the name of a recipe that ships.")] = None,
    model: Annotated[str | None, Option(help="Such as yolov8-n or yolov7-tiny; or package.module:build.")] = None,
    data: Annotated[str | None, Option(help=command.DATA_HELP)] = None,
    out: Annotated[str | None, Option(help="The run folder. The same command on the same folder resumes.")] = None,
    init: Annotated[str | None, Option(help=f"Weights to start from. {command.WEIGHTS_HELP}")] = None,
    epochs: int | None = None,
    batch: Annotated[int | None, Option(help="Images a step, over all devices.")] = None,
    size: command.Size = None,
    seed: int | None = None,
    profile: Annotated[bool, Option("--profile", help="Write a jax.profiler trace of a few steps.")] = False,
    skip_bad: command.SkipBad = False,
    settings: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting.")] = None,
    more_settings: Annotated[list[str] | None, Argument(hidden=True)] = None,
    coordinator: Annotated[str | None, Option(metavar="HOST:PORT", help="Of process 0, on many hosts.")] = None,
    processes: Annotated[int | None, Option(help="How many there are, on many hosts.")] = None,
    process_id: Annotated[int | None, Option(help="Which this is, on many hosts.")] = None,
    host_timeout: Annotated[int, Option(min=1, help="Seconds of silence after which a host counts as dead.")] = 100,
) -> None:
    """Train a detector. With no arguments, run the shapes benchmark."""
    # `--set a=1 b=2` leaves all but its first assignment among the positional arguments.
    assignments = [*(settings or []), *(more_settings or [])]
    if settings and config and "=" in config and not config.endswith((".yaml", ".yml")):
        assignments.insert(len(settings), config)
        config = None
    flags: dict[str, Any] = {"model": model, "data": data, "out": out, "init": init, "epochs": epochs, "batch": batch}
    flags |= {"size": size, "seed": seed, "profile": profile, "skip_bad": skip_bad, "host_timeout": host_timeout}
    flags |= {"coordinator": coordinator, "processes": processes, "process_id": process_id}
    with signals.handled(signal.SIGTERM, NO_PROGRESS):
        from yolojax.api import fit
        from yolojax.config import assignment

        try:
            fit(config, settings=dict(map(assignment, assignments)), **flags)
        except signals.Stopped as stop:
            raise typer.Exit(*stop.args) from None


if __name__ == "__main__":
    command.run(main)
