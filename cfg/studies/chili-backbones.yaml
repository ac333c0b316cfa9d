title: "Improved YOLOv8n, Table 4: backbones"
model: yolov8n-chili.yaml
replace: {CARAFE: [nn.Upsample, [null, 2, nearest]], C2fDRB: C2f, SEAMDetect: Detect} # the plain neck and head
train: {pretrained: false}
columns: [mAP, AP50, P, R, F0.5, Parameters, GFLOPs, MB]

variants:
  HGNetV2:
    published: {AP50: 96.5}
  EfficientViT:
    backbone:
      - [-1, 1, EfficientViTBackbone, []]
      - [0, 1, Index, [64, 0]]
      - [0, 1, Index, [128, 1]]
      - [0, 1, Index, [192, 2]]
      - [-1, 1, SPPF, [256, 5]]
    outputs: [1, 2, 4]
    published: {AP50: 96.3}
  FasterNet:
    backbone:
      - [-1, 1, TimmBackbone, [fasternet_t0, true]]
      - [0, 1, Index, [80, 1]]
      - [0, 1, Index, [160, 2]]
      - [0, 1, Index, [320, 3]]
      - [-1, 1, SPPF, [256, 5]]
    outputs: [1, 2, 4]
    published: {AP50: 97.1}
  EfficientFormerV2:
    backbone:
      - [-1, 1, EfficientFormerBackbone, []]
      - [0, 1, Index, [48, 1]]
      - [0, 1, Index, [96, 2]]
      - [0, 1, Index, [176, 3]]
      - [-1, 1, SPPF, [256, 5]]
    outputs: [1, 2, 4]
    published: {AP50: 97.3}
