title: "SLP-Net, Table 8: other detectors"
model: slpnet.yaml
columns: [mAP, AP50, AP75, AP_small, AP_medium, AP_large, Parameters, GFLOPs, FPS]

variants:
  SLP-Net:
    published: {mAP: 54.6}
  YOLOv5n:
    model: yolov5n.yaml
    train: {pretrained: yolov5nu.pt}
    published: {mAP: 42.4}
  YOLOv8n:
    model: yolov8n.yaml
    train: {pretrained: yolov8n.pt}
    published: {mAP: 42.5}
  # The paper gives no neck or head for these three, so they have SLP-Net's, without its three modules.
  CSPDarknet-53:
    replace: &no-attention {MSLSAM: nn.Identity}
    train: &detection-only {icc: 0.0, tr: 0.0}
    backbone:
      - [-1, 1, TimmBackbone, [cspdarknet53]]
      - [0, 1, Index, [256, 3]]
      - [0, 1, Index, [512, 4]]
      - [0, 1, Index, [1024, 5]]
    outputs: [1, 2, 3]
    published: {mAP: 41.6}
  GhostNetV2:
    replace: *no-attention
    train: *detection-only
    backbone:
      - [-1, 1, TimmBackbone, [ghostnetv2_100]]
      - [0, 1, Index, [40, 2]]
      - [0, 1, Index, [80, 3]]
      - [0, 1, Index, [160, 4]]
    outputs: [1, 2, 3]
    published: {mAP: 53.8}
  MobileNetV2:
    replace: *no-attention
    train: *detection-only
    backbone:
      - [-1, 1, TimmBackbone, [mobilenetv2_100]]
      - [0, 1, Index, [32, 2]]
      - [0, 1, Index, [96, 3]]
      - [0, 1, Index, [320, 4]]
    outputs: [1, 2, 3]
    published: {mAP: 36.2}
