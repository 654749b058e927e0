# The published recipe for yolov7-{w6,e6,d6,e6e}, less paste-in. Published for w6: 54.6 AP; not reproduced here.
#   python -m yolojax.train yolov7-p6-coco --model yolov7-e6 --out runs/coco
extends: yolov7-p5-coco
model: yolov7-w6
size: 1280
schedule: {final: 0.2}
