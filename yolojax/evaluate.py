"""`python -m yolojax.evaluate`"""

from typing import Annotated

from typer import Argument, Option

from yolojax import command
from yolojax.errors import UserError


def main(
    data: Annotated[str, Option(help=command.DATA_HELP)],
    weights: Annotated[str | None, Argument(help=command.WEIGHTS_HELP)] = None,
    detections: Annotated[
        str | None, Option(metavar="FILE", help="COCO results to score; with WEIGHTS, after the model rescores them.")
    ] = None,
    split: str = "val",
    size: command.Size = None,
    model: command.DarknetModel = None,
    precision: Annotated[str, Option(help="auto, float32 or bfloat16.")] = "auto",
    skip_bad: command.SkipBad = False,
    json_file: command.Json = None,
    report: Annotated[str | None, Option(metavar="DIR", help="Draw curves, confusions and the worst images.")] = None,
    save_detections: Annotated[str | None, Option(metavar="FILE", help="Write COCO results.")] = None,
) -> None:
    """Score a detector, or a file of detections, by the COCO and VOC protocols."""
    from yolojax.console import console, say
    from yolojax.data.sources import open_data, open_labels
    from yolojax.files import write_json
    from yolojax.metrics.analysis import analyse
    from yolojax.metrics.rescore import rescore
    from yolojax.metrics.results import read_results, write_results
    from yolojax.metrics.scores import classification_score, score
    from yolojax.metrics.table import analysis_lines, class_table, headline

    if weights is not None:
        from yolojax.inference.detector import load
        from yolojax.inference.labelled import detect_dataset

        detector = load(weights, size=size, precision=precision, model=model)
        opened = open_data(data, splits=[split], skip_bad=skip_bad)
        say(*opened.remarks())
        dataset = opened.splits[split]
        theirs = read_results(detections, dataset) if detections else None
        found = detect_dataset(detector, dataset)
        found = found if theirs is None else list(map(rescore, theirs, found))
    elif detections is not None:
        dataset = open_labels(data, split)
        found = read_results(detections, dataset)
    else:
        raise UserError("name WEIGHTS, or a file of results with --detections")

    if dataset.whole_image:
        scores: dict = classification_score(dataset, found)
        say(f"top-1 {scores['top1']:.4f}  top-5 {scores['top5']:.4f}")
    else:
        scores, analysis = score(dataset, found), analyse(dataset, found)
        scores |= analysis.summary()
        console.print(class_table(scores))
        say(*headline(scores), *analysis_lines(scores))
    if json_file:
        write_json(json_file, scores)
    if save_detections:
        write_results(save_detections, dataset, found)
    if report and not dataset.whole_image:
        from yolojax.plots.report import write_report

        write_report(report, dataset, found, analysis)
        say(f"Pictures are in {report}.")


if __name__ == "__main__":
    command.run(main)
