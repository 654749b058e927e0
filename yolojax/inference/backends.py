"""What runs a network and NMS on a batch of pixels: JAX on any device, or ONNX Runtime, which is faster on a CPU."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from yolojax.base import devices
from yolojax.base.settings import Size
from yolojax.base.threads import CORES
from yolojax.models.network import Network
from yolojax.nms import suppress
from yolojax.nn.arrays import arrays_of, with_arrays

Pixels = UInt8[Any, "n h w 3"]
Cuts = Float[Any, "k _"]  # for each run of NMS: the score, the IoU, and 1 for each class to keep
Kinds = tuple[tuple[bool, int], ...]  # for each run of NMS: `multi_label` and `limit`
Ranked = list[list[Any]]  # for each run of NMS: the batch's boxes, scores and labels, padded
ACCELERATOR_BATCH = 32  # images a device, at 640 px or less
CACHED_PIXELS = 160 * 160 * 8  # a CPU gains nothing from a batch that outgrows its cache


def ranked(boxes: Float[Array, "n p 4"], scores: Float[Array, "n p c"], cuts: Cuts, kinds: Kinds) -> Ranked:
    def of_image(boxes: Array, scores: Array) -> Ranked:
        kept = [
            suppress(boxes, scores, cut[0], cut[1], limit, multi_label, classes=cut[2:] > 0)
            for cut, (multi_label, limit) in zip(cuts, kinds, strict=True)
        ]
        return [[each.take(boxes), each.scores, each.labels] for each in kept]

    return jax.vmap(of_image)(boxes, scores)


def _images_in(pixels: int, size: Size) -> int:
    return min(max(pixels // (size[0] * size[1]), 1), ACCELERATOR_BATCH)


class JaxBackend:
    """One program, over this host's devices. It is compiled for each input size and batch size."""

    at_once = 2  # batches under way, which fills the gaps that each leaves on a device or a core

    def __init__(self, network: Network, precision: str = "auto") -> None:
        self.dtype = devices.prediction_dtype(precision)
        self.mesh = devices.batch_mesh(jax.local_devices())
        self._network = network
        self._compiled = jax.jit(self._detect, static_argnames="kinds", compiler_options=devices.compiler_options())
        self.load(network)

    def load(self, network: Network) -> None:
        """Take other weights for the same architecture, without compiling again."""
        named = arrays_of(network)
        self._names, arrays = list(named), [np.asarray(array, self.dtype) for array in named.values()]
        self._arrays = jax.device_put(arrays, devices.whole(self.mesh))
        self._in_float32 = functools.cache(lambda: JaxBackend(network, "float32"))

    def batch_size(self, size: Size) -> int:
        pixels = CACHED_PIXELS if devices.platform() == "cpu" else 640 * 640 * ACCELERATOR_BATCH
        return _images_in(pixels, size) * self.mesh.size

    def __call__(self, pixels: Pixels, cuts: Cuts, kinds: Kinds, alone: bool) -> Ranked:
        images = jax.device_put(pixels, self._sharding(len(pixels)))
        found = jax.device_get(self._compiled(self._arrays, images, cuts, kinds))
        overflowed = self.dtype == np.float16 and np.isnan(found[0][1]).any()
        return self._in_float32()(pixels, cuts, kinds, alone) if overflowed else found

    def _detect(self, arrays: list[Any], images: Pixels, cuts: Cuts, kinds: Kinds) -> Ranked:
        def on_each_device(arrays: list[Any], images: Array, cuts: Array) -> Ranked:
            network = with_arrays(self._network, dict(zip(self._names, arrays, strict=True)))
            outputs = network(images.astype(self.dtype))
            found = ranked(*network.decode(outputs), cuts, kinds)
            if self.dtype == np.float16:  # it ends at 65,504; NaN scores say that the network went beyond
                finite = jnp.array([jnp.isfinite(output).all() for output in jax.tree.leaves(outputs)]).all()
                found[0][1] = jnp.where(finite, found[0][1], jnp.nan)
            return found

        # Left to itself, XLA would gather the batch for NMS's ranking, and keep all devices' loops in step.
        rows, whole = self._sharding(len(images)).spec, devices.whole(self.mesh).spec
        mapped = jax.shard_map(
            on_each_device, mesh=self.mesh, in_specs=(whole, rows, whole), out_specs=rows, check_vma=False
        )
        return mapped(arrays, images, cuts)

    def _sharding(self, batch: int) -> jax.sharding.NamedSharding:
        return devices.whole(self.mesh) if batch % self.mesh.size else devices.split(self.mesh)


class OnnxBackend:
    """The graph that `export` writes, which `graph_at` gives for a size; then the same NMS."""

    at_once = min(CORES, 4)  # batches under way, each on its share of the cores

    def __init__(self, graph_at: Callable[[Size], bytes]) -> None:
        self._graph_at, self._opening = graph_at, threading.Lock()
        self._sessions: dict[tuple[Size, int], Any] = {}

    def batch_size(self, size: Size) -> int:
        return _images_in(CACHED_PIXELS, size)

    def __call__(self, pixels: Pixels, cuts: Cuts, kinds: Kinds, alone: bool) -> Ranked:
        """A batch that is `alone` gets all the cores."""
        session = self._session(pixels.shape[1:3], CORES if alone else CORES // self.at_once)
        boxes, scores = session.run(None, {"images": pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C")})
        return jax.device_get(_compiled_nms()(boxes, scores, cuts, kinds))

    def _session(self, size: Size, threads: int) -> Any:
        import onnxruntime

        with self._opening:
            if (size, threads) not in self._sessions:
                options = onnxruntime.SessionOptions()
                options.intra_op_num_threads = threads
                options.add_session_config_entry("session.force_spinning_stop", "1")  # NMS and decoding need the cores
                graph = self._graph_at(size)
                self._sessions[size, threads] = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
            return self._sessions[size, threads]


@functools.cache
def _compiled_nms() -> Any:
    return jax.jit(ranked, static_argnames="kinds", compiler_options=devices.compiler_options())


Backend = JaxBackend | OnnxBackend
