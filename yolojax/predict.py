"""`python -m yolojax.predict`"""

from typing import Annotated, Literal

from typer import Argument, Option

from yolojax.base import signals
from yolojax.cli import command


def main(
    weights: Annotated[str, Argument(help=command.WEIGHTS_HELP)],
    sources: Annotated[list[str], Argument(help="Images, videos, folders, globs, or a camera's number.")],
    out: Annotated[str | None, Option(metavar="DIR", help="By default, a new numbered folder in runs/.")] = None,
    size: command.Size = None,
    score: Annotated[float | None, Option(help="The least score that a box needs.")] = None,
    iou: Annotated[float | None, Option(help="The most that two boxes of one class may overlap.")] = None,
    limit: command.Limit = None,
    json_file: command.Json = None,
    labels: Annotated[Literal["yolo", "coco"] | None, Option(help="Also write a model-labelled data set.")] = None,
    no_draw: Annotated[bool, Option("--no-draw", help="Write no drawn images or videos.")] = False,
    show: Annotated[bool, Option("--show", help="Play the results in a window.")] = False,
    skip_bad: command.SkipBad = False,
    model: command.Model = None,
    backend: command.Backend = "auto",
) -> None:
    """Detect objects in images, videos or a camera's view."""
    from yolojax.base.console import say
    from yolojax.inference.inputs import find_sources
    from yolojax.inference.pipeline import predict
    from yolojax.inference.writers import Destinations, refuse_overwriting
    from yolojax.metrics.scores import USUAL_LIMIT

    found, wanted = find_sources(sources, skip_bad), Destinations(out, json_file, labels, not no_draw, show)
    refuse_overwriting(wanted, found, weights)
    detector = command.load(
        weights, size=size, score=score, iou=iou, limit=limit or USUAL_LIMIT, model=model, backend=backend
    )
    with signals.unwinding_on_interrupt():
        say(*predict(detector, found, wanted, skip_bad))


if __name__ == "__main__":
    command.run(main)
