# The improved YOLOv8n's printed recipe (Table 7), with Ultralytics' defaults where the paper is silent:
#   yolo train model=yolov8n-chili.yaml cfg=yolov8n-chili-paper.yaml data=...
imgsz: 640
epochs: 200
batch: 16
optimizer: SGD
lr0: 0.01
momentum: 0.937
weight_decay: 0.0005
pretrained: false
patience: 0
nbs: 64
warmup_epochs: 3.0
warmup_momentum: 0.8
warmup_bias_lr: 0.1
close_mosaic: 10
flipud: 0.0
box_prior: 0.0
