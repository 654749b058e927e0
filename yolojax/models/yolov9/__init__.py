"""YOLOv9, GELAN (YOLOv9 without its auxiliary branch) and YOLOv8, which share a head and a loss."""

from yolojax.models.yolov9.network import YOLOv9

__all__ = ["YOLOv9"]
