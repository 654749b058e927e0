"""`yolojax COMMAND`, the same as `python -m yolojax.COMMAND`."""

import sys

from yolojax import bench, check, evaluate, export, predict, train
from yolojax.cli import command


def main() -> None:
    sys.path.append("")  # as under `python -m`, a `--model package.module:build` may lie in the current folder
    command.run(train.main, evaluate.main, predict.main, export.main, check.main, bench.main)


if __name__ == "__main__":
    main()
