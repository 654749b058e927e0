"""`python -m yolojax.check`"""

from dataclasses import asdict
from typing import Annotated, Any

import typer
from typer import Argument, Option

from yolojax.cli import command

SHEET = "samples.jpg"
SHEET_MODEL = "gelan-t"  # whose augmentation the sheet shows when no model is named


def main(
    data: Annotated[str, Argument(help=command.DATA_HELP)],
    model: Annotated[str | None, Option(help="Also say what this model cannot learn.")] = None,
    size: command.Size = None,
    out: Annotated[str | None, Option(help="Where the sheet of augmented samples goes.")] = None,
    json_file: command.Json = None,
) -> None:
    """Count a data set, list its problems and draw samples. Exits with 1 if any file is broken."""
    from etils import epath

    from yolojax.base.console import say
    from yolojax.base.outputs import Output, check_outputs, json_output, numbered_folder, write_json
    from yolojax.cli.tables import print_counts
    from yolojax.config import configure
    from yolojax.data.census import counts, duplicates
    from yolojax.data.sources import open_data
    from yolojax.plots.draw import is_sheet, save_image
    from yolojax.training.preview import preview

    config, _ = configure(None, {"model": model or SHEET_MODEL, "size": size, "data.source": data})
    outputs = [json_output(json_file), Output(out and epath.Path(out, SHEET), is_sheet)]
    check_outputs(outputs, inputs=[data])
    opened = open_data(data, skip_bad=True)
    problems, twins = opened.problems, duplicates(opened.splits)
    dataset = opened.splits.get("train") or next(iter(opened.splits.values()))
    findings: dict[str, Any] = {
        "classes": dataset.classes,
        "splits": {name: counts(split) for name, split in opened.splits.items()},
        "problems": [asdict(problem) for problem in problems],
        "duplicates": twins,
    }
    print_counts(findings["splits"])
    say(*(f"Note: {note}" for note in opened.notes))
    say(*(f"{'Broken' if problem.fatal else 'Mended'}: {problem}" for problem in problems))
    say(*(f"Duplicate: {a['image']} in {a['split']} is {b['image']} in {b['split']}" for a, b in twins))
    say(f"{len(problems):,} problems; {len(twins):,} images are in more than one split.")

    if dataset.samples:
        diagnosis, picture = preview(config, dataset)
        if model:
            findings["model"] = diagnosis.figures
            say(*diagnosis.notes, "  ".join(f"{name}: {share:.2%}" for name, share in diagnosis.figures.items()))
        folder = epath.Path(out) if out else numbered_folder("check")
        save_image(folder / SHEET, picture)
        say(f"Samples as {config.model} would see them: {folder / SHEET}")
    if json_file:
        write_json(json_file, findings)
    raise typer.Exit(int(any(problem.fatal for problem in problems)))


if __name__ == "__main__":
    command.run(main)
