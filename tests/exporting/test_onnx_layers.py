"""What a user's body may hold, made of Flax's own layers: each exports and agrees with JAX, or is refused by name."""

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from flax import nnx

from yolojax.base import devices
from yolojax.base.errors import UserError
from yolojax.exporting.onnx_graph import INPUT, Graph, Value
from yolojax.exporting.onnx_jaxpr import translate
from yolojax.exporting.onnx_model import OPSETS
from yolojax.nn import ops
from yolojax.nn.layers import Conv

MAPS = 3 * np.random.default_rng(0).standard_normal((3, 6, 7, 8), np.float32)


def layer(kind, *arguments, **options):
    """Builds the layer when its test runs, with random biases and statistics too."""

    def build():
        module = nnx.eval_shape(lambda: kind(*arguments, **options, rngs=nnx.Rngs(0)))
        return randomised(module)

    return build


def randomised(module):
    rng = np.random.default_rng(1)
    for path, variable in nnx.iter_graph(module):
        if isinstance(variable, nnx.Param | nnx.BatchStat):
            low, high = (0.5, 2) if path[-1] == "var" else (-0.5, 0.5)
            variable.set_value(jnp.asarray(rng.uniform(low, high, variable.shape), jnp.float32))
    module.eval()
    return module


def for_one_image(function):
    def traced(image):
        with devices.writing_for("export"):
            return function(image[None])[0]

    return traced


def as_onnx(function):
    graph, (h, w, c) = Graph(), MAPS.shape[1:]
    (result,) = translate(graph, jax.make_jaxpr(for_one_image(function))(MAPS[0]), [Value(INPUT, (h, w, c), (2, 0, 1))])
    result = graph.arranged(result, tuple(range(len(result.shape))))
    ends = [
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape])]
        for name, shape in ((INPUT, (c, h, w)), (result.name, result.shape))
    ]
    nodes, constants = graph.needed_for([result.name])
    proto = onnx.helper.make_model_gen_version(
        onnx.helper.make_graph(nodes, "a", *ends, constants), opset_imports=OPSETS
    )
    onnx.checker.check_model(proto, full_check=True)
    return proto


def assert_exports(function):
    expected = jax.jit(lambda maps: function(maps))(MAPS)
    session = onnxruntime.InferenceSession(as_onnx(function).SerializeToString())
    batch = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *MAPS.shape[1:]), jnp.float32)
    stablehlo = jax.export.export(jax.jit(jax.vmap(for_one_image(function))), platforms=("cpu", "cuda", "tpu"))(batch)
    for found in (session.run(None, {INPUT: MAPS.transpose(0, 3, 1, 2)})[0], stablehlo.call(MAPS)):
        np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max(), strict=True)


class SqueezeExcite(nnx.Module):
    def __init__(self, rngs):
        self.squeeze, self.excite = nnx.Linear(8, 2, rngs=rngs), nnx.Linear(2, 8, rngs=rngs)

    def __call__(self, x):
        return x * nnx.hard_sigmoid(self.excite(nnx.relu(self.squeeze(x.mean((1, 2))))))[:, None, None]


def attention(x):
    queries, keys = jnp.unstack(x.reshape(len(x), -1, 2, 2, 2), axis=2)
    weights = nnx.softmax(jnp.einsum("nqhc,nkhc->nhqk", queries, keys) / 4)
    return jnp.einsum("nhqk,nkhc->nqhc", weights, keys).reshape(*x.shape[:3], -1)


def resize(method, rows, columns):
    return lambda x: jax.image.resize(x, (len(x), rows, columns, x.shape[3]), method)


LAYERS = {
    "same": layer(nnx.Conv, 8, 4, (3, 3), 2),
    "valid": layer(nnx.Conv, 8, 4, (2, 3), (1, 2), padding="VALID", use_bias=False),
    "explicit": layer(nnx.Conv, 8, 4, (3, 3), padding=((2, 0), (1, 3))),
    "reflect": layer(nnx.Conv, 8, 4, (5, 5), padding="REFLECT"),
    "circular": layer(nnx.Conv, 8, 4, (3, 3), padding="CIRCULAR"),
    "dilated": layer(nnx.Conv, 8, 4, (3, 3), kernel_dilation=2),
    "grouped": layer(nnx.Conv, 8, 4, (3, 3), feature_group_count=2),
    "depthwise": layer(nnx.Conv, 8, 16, (3, 3), feature_group_count=8),
    "transposed": layer(nnx.ConvTranspose, 8, 4, (2, 2), (2, 2)),
    "transposed overlapping": layer(nnx.ConvTranspose, 8, 4, (3, 4), (2, 2), transpose_kernel=True),
    "transposed with gaps": layer(nnx.ConvTranspose, 8, 4, (2, 3), (3, 2), padding="VALID", kernel_dilation=(1, 2)),
    "batch norm": layer(nnx.BatchNorm, 8),
    "layer norm": layer(nnx.LayerNorm, 8),
    "group norm": layer(nnx.GroupNorm, 8, 2),
    "instance norm": layer(nnx.InstanceNorm, 8),
    "rms norm": layer(nnx.RMSNorm, 8),
    "linear": layer(nnx.Linear, 8, 5),
    "dropout": layer(nnx.Dropout, 0.5),
    "squeeze and excite": layer(SqueezeExcite),
    "attention": layer(nnx.MultiHeadAttention, 2, 8, decode=False),
    "our depthwise": lambda: randomised(Conv(8, 8, 4, 2, groups=8)),
}
ACTIVATIONS = "relu", "relu6", "leaky_relu", "gelu", "silu", "hard_swish", "tanh", "mish", "elu", "softplus"
FUNCTIONS = {
    **{name: getattr(jax.nn, name) for name in ACTIVATIONS},
    "exact gelu": lambda x: nnx.gelu(x, approximate=False),
    "max pool": lambda x: nnx.max_pool(x, (3, 3), (2, 2), "SAME"),
    "our pool": lambda x: ops.max_pool(x, 2, 1),
    "average pool": lambda x: nnx.avg_pool(x, (2, 2), (2, 2)),
    "padded average pool": lambda x: nnx.avg_pool(x, (3, 2), padding="SAME"),
    "average pool of real pixels": lambda x: nnx.avg_pool(x, (3, 3), padding="SAME", count_include_pad=False),
    "global mean": lambda x: x - x.mean((1, 2), keepdims=True),
    "whole image": lambda x: jax.vmap(lambda one: (one - one.mean()) / one.std())(x),
    "nearest": resize("nearest", 12, 14),
    "nearest by a fraction": resize("nearest", 4, 10),
    "bilinear": resize("bilinear", 12, 14),
    "repeat": lambda x: jnp.repeat(jnp.repeat(x, 2, axis=1), 3, axis=2),
    "concatenate": lambda x: jnp.concatenate([x, x[..., :3] ** 2], axis=-1),
    "shuffle": lambda x: jnp.stack(jnp.split(x, 2, axis=-1), axis=-1).reshape(x.shape),
    "space to depth": lambda x: jnp.concatenate([x[:, ::2, :6:2], x[:, 1::2, 1::2]], axis=-1),
    "columns first": lambda x: jax.lax.reshape(x, (len(x), 7, 48), (0, 2, 1, 3)),
    "einsum attention": attention,
    "library attention": lambda x: jax.nn.dot_product_attention(x, x / 9, x),
    "checkpoint": jax.checkpoint(nnx.silu),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    assert_exports(LAYERS[name]())


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name):
    assert_exports(FUNCTIONS[name])


def test_our_groups_are_onnxs_groups():
    proto = as_onnx(randomised(Conv(8, 8, 3, groups=4)))
    (conv,) = (node for node in proto.graph.node if node.op_type == "Conv")
    assert onnx.helper.get_node_attr_value(conv, "group") == 4


def test_onnx_runtime_folds_flaxs_batch_norm_into_the_convolution(tmp_path):
    body = nnx.Sequential(layer(nnx.Conv, 8, 4, (3, 3))(), layer(nnx.BatchNorm, 4)())
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "a.onnx")
    onnxruntime.InferenceSession(as_onnx(body).SerializeToString(), options)
    assert [node.op_type for node in onnx.load(tmp_path / "a.onnx").graph.node] == ["Conv", "Transpose"]


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda x: jnp.sort(x), "'sort'"),
        (lambda x: x[:, np.array([0, 2]), np.array([1, 3])], "'gather'"),
        (lambda x: jnp.take(x, (x[0, 0, 0] > 0).astype(int), axis=3), "'gather'"),
        (lambda x: ops.convolve(x, x[0, :, :6, :, None]), "convolution .* fixed kernel"),
        (lambda x: layer(nnx.Conv, 8, 4, 3)()(x[:, 0]), "convolution .* NHWC"),
        (lambda x: layer(nnx.Conv, 8, 4, (3, 3), 2, input_dilation=2, padding=1)()(x), "strides .* transposed"),
        (lambda x: nnx.max_pool(x[..., None], (1, 1, 2)), "a pool"),
        (lambda x: jax.lax.pad(x, x.max(), [(0, 0, 0), (1, 1, 0), (0, 0, 0), (0, 0, 0)]), "padding"),
        (lambda x: jax.lax.select_n((x > 0).astype(int), x, x, -x), "'select_n'"),
        (lambda x: (x > 0).astype(int) & 1, "'and'"),
        (lambda x: x * jax.random.bernoulli(jax.random.key(0), shape=x.shape), "random numbers"),
        (lambda x: (2 * x.astype(jnp.bfloat16)).astype(jnp.float32), "bfloat16"),
    ],
)
def test_refusals_name_the_operation(function, named):
    with pytest.raises(UserError, match=named):
        as_onnx(function)
