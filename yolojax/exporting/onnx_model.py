"""A whole ONNX model: the translated network, NMS if it is wanted, and metadata."""

import json

import jax
import jax.numpy as jnp
import onnx
import onnx.parser

from yolojax.exporting.onnx_graph import INPUT, Graph, Shape, Value
from yolojax.exporting.onnx_jaxpr import translate
from yolojax.exporting.program import Program
from yolojax.weights import native

OPSETS = [onnx.helper.make_opsetid("", 18)]

# `nms.suppress` without `multi_label`. It is written out because its loops would hide ONNX's own operator.
NMS = """
nms (float[batch, {count}, 4] all_boxes, float[batch, {count}, {classes}] all_scores)
    => (float[batch, {limit}, 4] boxes, float[batch, {limit}] scores, int64[batch, {limit}] labels)
<
    int64[1] limit = {{{limit}}}, float least_score = {{{score!r}}}, float most_iou = {{{iou!r}}},
    int64 classes = {{{classes}}}, int64 zero = {{0}}, float nothing = {{0}}, float[2] off_on = {{0, 1}},
    int64[1] second = {{1}}, int64[1] third = {{2}}, int64[2] image_and_box = {{0, 2}}
>
{{
    best_score = ReduceMax <keepdims = 0> (all_scores, third)
    best_label = ArgMax <axis = 2, keepdims = 0> (all_scores)
    in_class = OneHot <axis = 1> (best_label, classes, off_on)
    score_row = Unsqueeze (best_score, second)
    by_class = Mul (in_class, score_row)
    selected = NonMaxSuppression (all_boxes, by_class, limit, most_iou, least_score)

    places = Gather <axis = 1> (selected, image_and_box)
    survivors = GatherND (best_score, places)
    extent = Shape (best_score)
    padding = ConstantOfShape <value = float[1] {{-1}}> (extent)
    kept_scores = ScatterND (padding, places, survivors)
    scores, ranking = TopK (kept_scores, limit)

    real = Greater (scores, nothing)
    ranked_labels = GatherElements <axis = 1> (best_label, ranking)
    labels = Where (real, ranked_labels, zero)
    real_rows = Unsqueeze (real, third)
    rows = Unsqueeze (ranking, third)
    ranked_boxes = GatherND <batch_dims = 1> (all_boxes, rows)
    boxes = Where (real_rows, ranked_boxes, nothing)
}}
"""


def onnx_model(model: Program) -> onnx.ModelProto:
    graph = _network(model, "all_" if model.nms else "")
    metadata = native.metadata(model.spec) | {"fitting": model.fitting, "input": "RGB in 0..255, NCHW"}
    if model.nms:
        _, count, classes = (axis.dim_value for axis in graph.output[1].type.tensor_type.shape.dim)
        settings = {"score": model.nms.score, "iou": model.nms.iou, "limit": min(model.nms.limit, count)}
        nms = onnx.parser.parse_graph(NMS.format(count=count, classes=classes, **settings))
        graph = onnx.compose.merge_graphs(graph, nms, [(given.name, given.name) for given in nms.input])
        metadata["nms"] = json.dumps(settings)
    proto = onnx.helper.make_model_gen_version(graph, opset_imports=OPSETS, producer_name="yolojax")
    onnx.helper.set_model_props(proto, metadata)
    return proto


def _network(model: Program, prefix: str) -> onnx.GraphProto:
    """From images to every candidate's `boxes` and `scores`, whose names get `prefix`."""
    graph, size = Graph(), model.spec.size
    jaxpr = jax.make_jaxpr(model.propose)(jax.ShapeDtypeStruct((*size, 3), jnp.float32))
    results = translate(graph, jaxpr, [Value(INPUT, (*size, 3), order=(2, 0, 1))])
    finals = [graph.arranged(graph.batched(result), (0, 1)) for result in results]
    nodes, constants = graph.needed_for([final.name for final in finals])
    outputs = []
    for name, final in zip((f"{prefix}boxes", f"{prefix}scores"), finals, strict=True):
        nodes.append(onnx.helper.make_node("Identity", [final.name], [name]))
        outputs.append(_batch_of(name, final.shape))
    return onnx.helper.make_graph(nodes, model.spec.name, [_batch_of(INPUT, (3, *size))], outputs, constants)


def _batch_of(name: str, shape: Shape) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape])
