"""`python -m yolojax.bench`"""

from typing import Annotated

from typer import Argument, Option

from yolojax.cli import command

ONE_A_FAMILY = ["yolov1-resnet18", "yolov7-tiny", "gelan-t"]


def main(
    model: Annotated[
        list[str] | None, Option(help="One or more models; by default a small one of each family.")
    ] = None,
    more_models: Annotated[list[str] | None, Argument(hidden=True)] = None,
    batch: Annotated[int | None, Option(help="Over all devices; by default 32 an accelerator, 16 on the CPU.")] = None,
    size: command.Size = None,
    classes: Annotated[int, Option(min=1)] = 80,
    settings: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any training setting.")] = None,
    json_file: command.Json = None,
) -> None:
    """Time the whole training step, and one prediction, on made-up images."""
    import jax

    from yolojax.base import compilation_cache, devices
    from yolojax.base.console import say
    from yolojax.base.outputs import check_outputs, json_output, write_json
    from yolojax.config import configure
    from yolojax.training import speed

    check_outputs([json_output(json_file)])
    compilation_cache.enable()
    on_cpu = devices.platform() == "cpu"
    flags = {"size": size or (320 if on_cpu else None), "batch": batch or (16 if on_cpu else 32 * jax.device_count())}
    names = [*(model or []), *(more_models or [])] or ONE_A_FAMILY
    configs = [
        configure(None, flags | {"model": name, "data.source": "-", "pretrained": False}, settings or [])[0]
        for name in names
    ]
    networks = [speed.blank_network(config, classes) for config in configs]

    dtype = devices.compute_dtype(configs[0].precision)
    rate = speed.matrix_rate(dtype)
    say(
        f"{devices.describe()}, JAX {jax.__version__}: {rate / 1e12:.3f} TFLOP/s a device on matrix products in "
        f"{devices.describe_dtype(dtype)}."
    )
    rows = []
    for config, network in zip(configs, networks, strict=True):
        rows.append(row := speed.measure(config, network, 1 if on_cpu else 20, rate))
        say(
            f"{row['model']}, {config.size[0]}×{config.size[1]}, batch {config.batch}: "
            f"{row['images_per_second']:,.1f} images/s, {1000 * row['step_seconds']:,.1f} ms a step, "
            f"{row['matrix_rate_share']:.0%} of the matrix rate, {row['peak_memory_bytes'] / 1e9:.2f} GB at peak, "
            f"compiled in {row['compile_seconds']:.0f} s; one prediction in {1000 * row['predict_seconds']:.1f} ms"
        )
        if json_file:
            setting = {"devices": devices.describe(), "jax": jax.__version__, "dtype": str(dtype), "matrix_rate": rate}
            write_json(json_file, setting | {"models": rows})


if __name__ == "__main__":
    command.run(main)
