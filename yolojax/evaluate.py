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
    model: command.DarknetModel = None,
    precision: Annotated[str, Option(help="auto, float32 or bfloat16.")] = "auto",
    skip_bad: command.SkipBad = False,
    json_file: command.Json = None,
    report: Annotated[str | None, Option(metavar="DIR", help="Draw curves, confusions and the worst images.")] = None,
    save_detections: Annotated[str | None, Option(metavar="FILE", help="Write COCO results.")] = None,
) -> None:
    """Score a detector, or a file of detections, by the COCO and VOC protocols."""
    from yolojax.base.console import console, say
    from yolojax.base.outputs import check_outputs, json_output, write_json
    from yolojax.cli.tables import analysis_lines, class_table, headline
    from yolojax.data.sources import open_data, open_labels
    from yolojax.metrics.analysis import analyse
    from yolojax.metrics.results_file import read_results, rescore, write_results
    from yolojax.metrics.scores import classification_score, score
    from yolojax.plots.report import report_outputs, write_report

    if weights is None and (iou, limit) != (None, None):
        raise UserError("--iou and --limit apply to the detections of WEIGHTS; a file's are scored as they are")
    outputs = [json_output(json_file), json_output(save_detections), *(report_outputs(report) if report else [])]
    check_outputs(outputs, inputs=[data, weights, detections])
    results = read_results(detections) if detections else None
    saved_for = results.split if results else None
    split, predicted = split or saved_for or "val", None
    if weights is not None:
        from yolojax.inference.detector import load
        from yolojax.inference.evaluation import detect_dataset

        detector = load(weights, size=size, precision=precision, model=model)
        opened = open_data(data, splits=[split], skip_bad=skip_bad)
        say(*opened.remarks())
        dataset = opened.splits[split]
        theirs, their_notes = results.by_sample(dataset) if results else (None, [])
        found, predicted, notes = detect_dataset(detector, dataset, iou, limit)
        if theirs is not None:
            found, predicted, notes = list(map(rescore, theirs, found)), None, notes + their_notes
        saved_for = None if opened.is_as_written else split
    elif results is not None:
        dataset = open_labels(data, split, as_detected=saved_for is not None, skip_bad=skip_bad)
        found, notes = results.by_sample(dataset)
    else:
        raise UserError("name WEIGHTS, or a file of results with --detections")
    say(*(f"Note: {note}" for note in notes))

    if dataset.whole_image:
        scores: dict = classification_score(dataset, found)
        say(f"top-1 {scores['top1']:.4f}  top-5 {scores['top5']:.4f}")
    else:
        scores, analysis = score(dataset, found), analyse(dataset, found, predicted)
        scores |= analysis.summary()
        console.print(class_table(scores))
        say(*headline(scores), *analysis_lines(scores))
    if json_file:
        write_json(json_file, scores)
    if save_detections:
        looks_shifted = min(dataset.category_ids) == 0 and not any(0 in each.labels for each in found)
        write_results(save_detections, dataset, found, split if looks_shifted else saved_for)
    if report and not dataset.whole_image:
        write_report(report, dataset, predicted or found, analysis)
        say(f"Pictures are in {report}.")


if __name__ == "__main__":
    command.run(main)
