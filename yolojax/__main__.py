"""`yolojax COMMAND`, the same as `python -m yolojax.COMMAND`."""

from yolojax import bench, check, evaluate, export, predict, train
from yolojax.cli import command


def main() -> None:
    command.run(train.main, evaluate.main, predict.main, export.main, check.main, bench.main)


if __name__ == "__main__":
    main()
