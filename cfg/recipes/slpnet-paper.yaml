# SLP-Net's printed recipe (section 3.1), with NanoDet-Plus's loss and auxiliary branch:
#   yolo train model=slpnet.yaml cfg=slpnet-paper.yaml data=...
imgsz: 640
epochs: 100
batch: 8
optimizer: SGD
lr0: 0.00001
lrf: 0.01
cos_lr: true
momentum: 0.937
weight_decay: 0.0005
patience: 0
icc: 0.35
tr: 0.1
loss: nanodet
aux: true
clip: 35.0
box_prior: 0.0
# The paper augments by flipping, colour jitter and masking only.
mosaic: 0.0
scale: 0.0
translate: 0.0
flipud: 0.0
