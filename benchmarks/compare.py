"""yolojax beside its PyTorch peers, on the same machine, images, size and batch. See benchmarks/README.md."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from repeated import write_repeated

from yolojax.cli import command

HERE = Path(__file__).parent


class Row(NamedTuple):
    task: str  # train, fine_tune, evaluate, predict, folder or feed
    model: str
    size: int
    batch: int
    images: int  # an epoch

    @property
    def name(self) -> str:
        return f"{self.task}-{self.model}-{self.size}-{self.batch}"


SUITES = {
    "gpu": [
        *(Row("train", model, 640, batch, 4096) for model in ("yolov8-n", "gelan-t") for batch in (64, 128)),
        *(Row("train", "gelan-c", 640, batch, 2048) for batch in (32, 64)),
        *(Row("train", "yolov1", 448, batch, 8192) for batch in (64, 256)),
        *(Row("train", model, 640, 32, 2048) for model in ("yolov7", "yolov9-c")),
        Row("evaluate", "weights", 640, 32, 5000),
        Row("predict", "weights", 640, 1, 500),
    ],
    "cpu": [
        *(Row("train", model, 320, 16, 128) for model in ("yolov8-n", "gelan-t")),
        Row("fine_tune", "weights", 320, 16, 128),
        Row("evaluate", "weights", 640, 16, 300),
        Row("predict", "weights", 640, 1, 50),
        *(Row("folder", "weights", 640, images, images) for images in (1, 300)),
        Row("feed", "yolov8-n", 640, 16, 1024),
    ],
}


def sides(row: Row) -> Iterator[tuple[str, str]]:
    """Scripts and their variants. The first is the one that the ratios are for."""
    yield "ours", "default"
    if row.task == "feed":
        yield from (("ours", "streamed"), ("ultralytics", "default"), ("ultralytics", "best"))
    elif row.model == "yolov1":
        yield "twin", "best"
    elif row.model not in ("yolov7", "yolov9-c"):  # these have no peer, and go by their share of the matrix rate
        yield from (("ultralytics", "default"), ("ultralytics", "best"))
    if row.task in ("evaluate", "predict", "folder"):
        yield "ultralytics", "onnx"


def measure(row: Row, options: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    """Each side in a process of its own, so that it has the device to itself."""
    data = write_repeated(options.data, scratch / "data", row.images, validate_on_all=row.task == "evaluate")
    results = {}
    for side, variant in sides(row):
        label = f"{side} {variant}"
        if options.sides and not any(wanted in label for wanted in options.sides):
            continue
        job = row._asdict() | {
            "variant": variant,
            "data": str(data),
            "weights": options.weights,
            "epochs": options.epochs,
        }
        folder = scratch / label.replace(" ", "-")
        folder.mkdir()
        python = sys.executable if side == "ours" else options.peer_python
        as_in_train = command.HUGE_PAGES | command.PLAIN_OPENCV if (side, row.task) == ("ours", "feed") else {}
        arguments = [python, HERE / f"side_{side}.py", json.dumps(job)]
        ran = subprocess.run(arguments, cwd=folder, env=os.environ | as_in_train, capture_output=True, text=True)
        failure = {"failed": (ran.stdout + ran.stderr)[-2000:]}
        results[label] = failure if ran.returncode else json.loads((folder / "result.json").read_text())
        print(row.name, label, results[label], flush=True)
    return results


def table(results: dict[str, dict[str, Any]]) -> str:
    lines = ["| row | side | images/s | yolojax is faster by | also |", "| --- | --- | --- | --- | --- |"]
    for name, by_side in results.items():
        ours = by_side.get("ours default", {}).get("images_per_second")
        for side, figures in by_side.items():
            rate = figures.get("images_per_second")
            others = [
                f"{key} {value:.3g}" for key, value in figures.items() if key not in ("images_per_second", "failed")
            ]
            ratio = f"{ours / rate:.2f}×" if ours and rate and not side.startswith("ours") else ""
            lines.append(
                f"| {name} | {side} | {f'{rate:,.1f}' if rate else 'failed'} | {ratio} | {', '.join(others)} |"
            )
    return "\n".join(lines) + "\n"


def main() -> None:
    named = {row.name: [row] for rows in SUITES.values() for row in rows} | SUITES
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", help=f"{', '.join(named)}; or task:model:size:batch:images")
    parser.add_argument("--data", required=True, help="a small labelled data set, whose images are repeated")
    parser.add_argument("--weights", type=lambda path: str(Path(path).absolute()), help="an Ultralytics .pt file")
    parser.add_argument("--peer-python", default=sys.executable, help="of the environment that has the peers")
    parser.add_argument("--epochs", type=int, default=3, help="the first is not timed")
    parser.add_argument("--sides", nargs="*", help="only these, such as ours, default or best")
    parser.add_argument("--out", type=Path, default=Path("runs/compare"), help="rows add to the results already there")
    options = parser.parse_args()

    file = options.out / "results.json"
    results = json.loads(file.read_text()) if file.exists() else {}
    options.out.mkdir(parents=True, exist_ok=True)
    for word in options.rows:
        task, model, *numbers = word.split(":") if ":" in word else (word, "")
        for row in [Row(task, model, *map(int, numbers))] if numbers else named[word]:
            with tempfile.TemporaryDirectory() as scratch:
                results[row.name] = results.get(row.name, {}) | measure(row, options, Path(scratch))
            file.write_text(json.dumps(results, indent=1))
            (options.out / "table.md").write_text(table(results))
    print(table(results))


if __name__ == "__main__":
    main()
