"""The Python interface, which `yolojax` exports."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
from etils import epath

from yolojax.base import compilation_cache, devices, files, signals
from yolojax.base.console import say, speaking
from yolojax.base.errors import UserError
from yolojax.config import choose, configure
from yolojax.heads import AnchorHead, GridHead, PointHead
from yolojax.heads.interface import ModelSpec
from yolojax.inference.backends import Backend, JaxBackend, OnnxBackend
from yolojax.inference.predictor import Found, Options, Predictor
from yolojax.models.network import Network
from yolojax.models.registry import SHIPPED, build, import_model, list_models, register
from yolojax.nn.arrays import arrays_of, count_parameters, folded, in_training_mode, initialised, with_arrays
from yolojax.objects import Objects
from yolojax.weights.reading import inference_network, read_weights
from yolojax.weights.stored import Weights

if TYPE_CHECKING:
    from yolojax.training.loop import Callback

__all__ = ["Detector", "Found", "Run", "create", "fit", "list_models", "load", "register"]
__all__ += ["AnchorHead", "GridHead", "ModelSpec", "Network", "Objects", "PointHead"]

PathLike = str | os.PathLike[str]
SizeLike = int | str | tuple[int, int]
MOST_FOR_ONNX = 100_000_000  # parameters


class Detector(Predictor):
    """Trained weights, ready to detect, to be scored and to be exported. `load` makes one.

    Calling it, `stream` and `one` take `score`, the least that a box needs, and `classes`, the names or indices of
    those to keep. Both hold for that call only.

    Attributes:
        classes: The names of the classes.
        size: The height and width of the input, in pixels.
    """

    def __init__(self, network: Network, options: Options, source: str | None = None) -> None:
        super().__init__(network, options, _backend(network, options, from_file=source is not None))
        self.source = source  # where its weights lie, which nothing may overwrite

    def evaluate(
        self,
        data: PathLike,
        *,
        split: str | None = None,
        iou: float | None = None,
        limit: int | None = None,
        skip_bad: bool = False,
        detections: PathLike | None = None,
        report: PathLike | None = None,
        save_detections: PathLike | None = None,
    ) -> dict[str, Any]:
        """Score the detector, and return the dict that `yolojax evaluate --json` writes.

        Args:
            data: A labelled data set, whose classes are matched to the model's by name.
            split: By default, val.
            iou: The threshold of NMS; by default the model's own for evaluation.
            limit: The most detections an image; by default 300, or more where the data is crowded.
            skip_bad: Go on without broken files.
            detections: Another detector's COCO results, to score once this one has rescored them.
            report: A folder for curves, confusions and the worst images.
            save_detections: A file for the detections, as COCO results.
        """
        from yolojax.inference.evaluation import Evaluation, evaluate

        paths = {"data": data, "detections": detections, "report": report, "save_detections": save_detections}
        task = {"weights": self.source, "split": split, "iou": iou, "limit": limit, "skip_bad": skip_bad}
        return evaluate(self, Evaluation.parse(task | {key: path and os.fspath(path) for key, path in paths.items()}))

    def export(
        self,
        out: PathLike,
        *,
        format: str | None = None,
        nms: bool = False,
        score: float | None = None,
        iou: float | None = None,
    ) -> Path | epath.Path:
        """Write the model at the detector's size, once the file has given JAX's outputs, and return its path.

        Args:
            out: The file. Only an earlier export is replaced.
            format: onnx, stablehlo or safetensors; by default the suffix of `out`.
            nms: Include non-maximum suppression.
            score: With `nms`, the least that a box needs; by default the detector's.
            iou: With `nms`, the most that two boxes of one class may overlap; by default the detector's.
        """
        from yolojax.exporting.program import Program
        from yolojax.exporting.self_check import export

        given = Options.parse({"score": score, "iou": iou}).model_dump(include={"score", "iou"}, exclude_none=True)
        if given and not nms:
            raise UserError("--score and --iou apply only with --nms")
        program = Program(self.spec, self.network, self.thresholds._replace(**given) if nms else None)
        say(*export(program, os.fspath(out), format, self.source))
        return _path(out)


@dataclass(frozen=True)
class Run:
    """What `fit` returns.

    Attributes:
        folder: Holds the weights, checkpoints, settings and metrics.
        history: The lines of its metrics.jsonl, those from before a resumption included.
        detector: With the run's final weights.
    """

    folder: Path | epath.Path
    history: list[dict[str, Any]] = field(repr=False)
    _weights: Weights = field(repr=False)
    _source: str = field(repr=False)

    @functools.cached_property
    def detector(self) -> Detector:
        return Detector(inference_network(self._weights), Options(), self._source)


def load(
    weights: PathLike | Network,
    *,
    size: SizeLike | None = None,
    score: float | None = None,
    iou: float | None = None,
    limit: int = 300,
    precision: str = "auto",
    backend: str = "auto",
    model: str | None = None,
) -> Detector:
    """Make a detector. What is left as None follows the weights and their head.

    Args:
        weights: A run folder, a weight file, or a network, whose present weights are copied.
        size: One side in pixels, which leaves needless padding off each image; or exactly a height and a width.
        score: The least that a box needs, in 0..1.
        iou: The most that two boxes of one class may overlap.
        limit: The most boxes an image.
        precision: auto, float32 or bfloat16.
        backend: jax or onnx, which is ONNX Runtime on the CPU. With auto, a CPU runs our models' files on that.
        model: The model that a Darknet file holds, or `package.module:build` for one of your own.
    """
    given = {"size": size, "score": score, "iou": iou, "limit": limit, "precision": precision, "backend": backend}
    options = Options.parse(given)
    compilation_cache.enable_unless_chosen()
    if isinstance(weights, Network):
        network = folded(with_arrays(weights, jax.device_get(arrays_of(weights))))
        network.eval()
        return Detector(network, options)
    import_model(model)
    return Detector(inference_network(read_weights(weights, model)), options, files.absolute(os.fspath(weights)))


def create(
    model: str, classes: Iterable[str], *, seed: int = 0, size: SizeLike | None = None, **options: Any
) -> Network:
    """Make a network with fresh weights. Like any new Flax module, it is in training mode.

    Args:
        model: One of `list_models()`, or `package.module:build`.
        classes: The names of the classes.
        seed: Decides the weights, which are those that `fit` starts from when it trains from scratch.
        size: The input's, in pixels; by default the model's own. Only a dense head is tied to it.
        options: The model's `options.*` settings, such as `anchors` or `box_width`.
    """
    names = tuple(map(str, classes)) if isinstance(classes, Iterable) and not isinstance(classes, str) else ()
    if not names or len(set(names)) < len(names):
        raise UserError(f"classes must be a list of different names, such as ['cat', 'dog'], not {classes!r:.200}")
    config, _ = configure(None, {"model": model, "size": size, "seed": seed, "options": options, "data.source": "-"})
    network = initialised(build(ModelSpec(model, config.size, names, options, config.exact_size), seed), seed)
    return in_training_mode(with_arrays(network, jax.device_put(arrays_of(network))))


def fit(
    config: PathLike | None = None,
    *,
    model: str | None = None,
    data: PathLike | None = None,
    out: PathLike | None = None,
    init: PathLike | None = None,
    epochs: int | None = None,
    batch: int | None = None,
    size: SizeLike | None = None,
    seed: int | None = None,
    profile: bool = False,
    skip_bad: bool = False,
    settings: Mapping[str, Any] | None = None,
    callbacks: Sequence["Callback"] = (),
    progress: bool = True,
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
    host_timeout: int = 100,
) -> Run:
    """Train a detector, as `yolojax train` does. The same call on the same folder resumes.

    In the main thread, Ctrl-C and SIGTERM first save a checkpoint, and then act as they otherwise would.

    Args:
        config: A YAML file, or the name of a recipe that ships.
        model: One of `list_models()`, or `package.module:build`; by default that of `init`.
        data: A labelled data set.
        out: The run folder; by default a new one in runs/.
        init: Weights to start from.
        epochs: Passes over the data.
        batch: Images a step, over all devices.
        size: One side in pixels, or a height and a width.
        seed: Decides the starting weights, the order of the images and their augmentation.
        profile: Write a trace of a few steps.
        skip_bad: Go on without broken files.
        settings: Any others, by their dotted keys, such as `{"augment.flip": 0}`.
        callbacks: Each is called with each line of metrics.jsonl. If one returns True, the run ends there, with a
            checkpoint and final weights. If one raises, a checkpoint is saved first.
        progress: Print what the command prints. Otherwise it goes to the logger `yolojax`.
        coordinator: On many hosts, the address of process 0, as HOST:PORT.
        processes: On many hosts, how many there are.
        process_id: On many hosts, which this is.
        host_timeout: Seconds of silence after which a host counts as dead.
    """
    from yolojax.training import cluster
    from yolojax.training.requests import Request

    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise UserError(f"callbacks must be a list of functions, not {callbacks!r:.200}")
    flags: dict[str, Any] = {"model": model, "data.source": data, "out": out, "init": init, "epochs": epochs}
    flags |= {"batch": batch, "size": size, "seed": seed}
    flags |= {"logging.profile": profile or None, "data.skip_bad": skip_bad or None}
    chosen = choose(os.fspath(config) if config else None, flags, (settings or {}).items())
    cluster.join(coordinator, processes, process_id, host_timeout)
    with speaking(progress and cluster.is_leader()):
        from yolojax.training.run import train

        weights, records, request = train(chosen, callbacks)
    if request > Request.FINISH:
        signals.pass_on(request - 128)
    if weights is None:
        raise signals.Stopped(int(request))
    own = (str(records.folder), records.log.lines) if records else ("", [])
    folder, history = devices.from_all_hosts("run", own)[0]
    return Run(_path(folder), history, weights, files.absolute(folder))


def _backend(network: Network, options: Options, from_file: bool) -> Backend:
    """Unasked, ONNX Runtime gets only networks whose translation the tests check, and none that is slow to copy."""
    in_float32 = options.precision != "bfloat16"
    if options.backend == "onnx" and not in_float32:
        raise UserError("the onnx backend computes in float32; use the jax backend for bfloat16")
    ours = from_file and network.head.spec.name in SHIPPED and count_parameters(network) < MOST_FOR_ONNX
    if options.backend == "jax" or (
        options.backend == "auto" and not (ours and in_float32 and devices.platform() == "cpu")
    ):
        return JaxBackend(network, options.precision)
    from yolojax.exporting.onnx_model import onnx_model
    from yolojax.exporting.program import Program

    spec = network.head.spec
    return OnnxBackend(lambda size: onnx_model(Program(replace(spec, size=size), network)).SerializeToString())


def _path(path: PathLike) -> Path | epath.Path:
    return epath.Path(path) if files.is_remote(os.fspath(path)) else Path(path)
