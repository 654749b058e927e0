"""`yolojax COMMAND`, the same as `python -m yolojax.COMMAND`."""

from yolojax import bench, check, command, evaluate, export, predict, train


def main() -> None:
    command.run(train.main, evaluate.main, predict.main, export.main, check.main, bench.main)


if __name__ == "__main__":
    main()
