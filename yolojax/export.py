"""`python -m yolojax.export`"""

from typing import Annotated, Literal

from typer import Argument, Option

from yolojax.cli import command


def main(
    weights: Annotated[str, Argument(help=command.WEIGHTS_HELP)],
    kind: Annotated[Literal["onnx", "stablehlo", "safetensors"], Option("--format")],
    out: Annotated[str, Option(metavar="FILE")],
    size: command.Size = None,
    nms: Annotated[bool, Option("--nms", help="Include non-maximum suppression.")] = False,
    score: Annotated[float | None, Option(help="With --nms: the least score that a box needs.")] = None,
    iou: Annotated[float | None, Option(help="With --nms: the most that two boxes of one class may overlap.")] = None,
    model: command.DarknetModel = None,
) -> None:
    """Write a folded model for deployment, and check it against JAX."""
    from yolojax.base.console import say
    from yolojax.exporting.self_check import export
    from yolojax.inference.detector import Options

    say(*export(weights, kind, out, Options.parse({"size": size, "score": score, "iou": iou}), nms, model))


if __name__ == "__main__":
    command.run(main)
