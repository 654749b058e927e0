"""YOLOv7 (arXiv 2207.02696), following the official implementation where it differs from the paper."""

from yolojax.models.yolov7.network import YOLOv7

__all__ = ["YOLOv7"]
