"""Folded models as ONNX, StableHLO and safetensors files."""
