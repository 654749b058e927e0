# YOLOv9's recipe with Ultralytics' assignment and default augmentation, for yolov8-{n,s,m,l,x}. Not run to the end.
#   python -m yolojax.train yolov8-coco --model yolov8-s --out runs/coco
extends: yolov9-coco
model: yolov8-n
loss: {small_objects: true}
augment: {close_mosaic: 10, mixup: 0, zoom: [0.5, 1.5]}
