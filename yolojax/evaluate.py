"""`python -m yolojax.evaluate`"""

from typing import Annotated

from typer import Argument, Option

from yolojax.base.errors import UserError
from yolojax.cli import command


def main(
    data: Annotated[str, Option(help=command.DATA_HELP)],
    weights: Annotated[str | None, Argument(help=command.WEIGHTS_HELP)] = None,
    detections: Annotated[
        str | None, Option(metavar="FILE", help="COCO results to score; with WEIGHTS, after the model rescores them.")
    ] = None,
    split: Annotated[str | None, Option(help="By default, val.")] = None,
    size: command.Size = None,
    iou: Annotated[float | None, Option(min=0, max=1, help="NMS's threshold; by default the model's own.")] = None,
    limit: command.Limit = None,
    model: command.Model = None,
    backend: command.Backend = "auto",
    precision: Annotated[str, Option(help="auto, float32 or bfloat16.")] = "auto",
    skip_bad: command.SkipBad = False,
    json_file: command.Json = None,
    report: Annotated[str | None, Option(metavar="DIR", help="Draw curves, confusions and the worst images.")] = None,
    save_detections: Annotated[str | None, Option(metavar="FILE", help="Write COCO results.")] = None,
) -> None:
    """Score a detector, or a file of detections, by the COCO and VOC protocols."""
    from yolojax.cli.tables import print_scores
    from yolojax.inference.evaluation import Evaluation, evaluate

    if weights is None and (iou, limit) != (None, None):
        raise UserError("--iou and --limit apply to the detections of WEIGHTS; a file's are scored as they are")
    task = {"data": data, "weights": weights, "detections": detections, "split": split, "iou": iou, "limit": limit}
    task |= {"skip_bad": skip_bad, "json_file": json_file, "report": report, "save_detections": save_detections}
    detector = (
        None if weights is None else command.load(weights, size=size, precision=precision, model=model, backend=backend)
    )
    print_scores(evaluate(detector, Evaluation.parse(task)), report)


if __name__ == "__main__":
    command.run(main)
