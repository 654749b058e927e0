"""`python -m yolojax.export`"""

from typing import Annotated, Literal

from typer import Argument, Option

from yolojax.cli import command


def main(
    weights: Annotated[str, Argument(help=command.WEIGHTS_HELP)],
    out: Annotated[str, Option(metavar="FILE")],
    kind: Annotated[
        Literal["onnx", "stablehlo", "safetensors"] | None, Option("--format", help="By default, the suffix of --out.")
    ] = None,
    size: command.Size = None,
    nms: Annotated[bool, Option("--nms", help="Include non-maximum suppression.")] = False,
    score: Annotated[float | None, Option(help="With --nms: the least score that a box needs.")] = None,
    iou: Annotated[float | None, Option(help="With --nms: the most that two boxes of one class may overlap.")] = None,
    model: command.Model = None,
) -> None:
    """Write a folded model for deployment, and check it against JAX."""
    command.load(weights, size=size, model=model).export(out, format=kind, nms=nms, score=score, iou=iou)


if __name__ == "__main__":
    command.run(main)
