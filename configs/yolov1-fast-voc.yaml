# Fast YOLO as in the paper. Published: 52.7 mAP (11-point) on VOC 2007 test; not reproduced here.
#   python -m yolojax.train yolov1-imagenet --model yolov1-fast-classifier --out runs/trunk
#   python -m yolojax.train yolov1-fast-voc --init runs/trunk --out runs/voc
extends: yolov1-voc
model: yolov1-fast
