"""YOLOv1 (Redmon, Divvala, Girshick and Farhadi, 2016)."""

from yolojax.models.yolov1.classifier import Classifier
from yolojax.models.yolov1.network import YOLOv1

__all__ = ["Classifier", "YOLOv1"]
