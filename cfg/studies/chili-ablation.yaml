title: "Improved YOLOv8n, Table 3: HGNetV2, SEAM, DRB and CARAFE"
model: yolov8n-chili.yaml
train: {pretrained: false}
columns: [mAP, AP50, P, R, F0.5, Parameters, GFLOPs, MB]

variants:
  YOLOv8n:
    model: yolov8n.yaml
    published: {mAP: 74.2}
  HGNetV2:
    replace: {CARAFE: &nearest [nn.Upsample, [null, 2, nearest]], C2fDRB: C2f, SEAMDetect: Detect}
    published: {mAP: 77.9}
  SEAM:
    model: yolov8n.yaml
    replace: {Detect: SEAMDetect}
    published: {mAP: 74.3}
  DRB:
    model: yolov8n.yaml
    replace: {15: C2fDRB, 18: C2fDRB, 21: C2fDRB}
    published: {mAP: 75.5}
  CARAFE:
    model: yolov8n.yaml
    replace: {nn.Upsample: CARAFE}
    published: {mAP: 75.4}
  HGNetV2 + SEAM:
    replace: {CARAFE: *nearest, C2fDRB: C2f}
    published: {mAP: 79.6}
  HGNetV2 + SEAM + DRB:
    replace: {CARAFE: *nearest}
    published: {mAP: 78.3}
  Improved YOLOv8n:
    published: {mAP: 79.4}
