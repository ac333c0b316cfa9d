title: "Improved YOLOv8n, Table 8: upsampling"
model: yolov8n-chili.yaml
train: {pretrained: false}
columns: [mAP, AP50, P, R, F0.5, Parameters, GFLOPs, MB]

variants:
  Nearest: {replace: {CARAFE: [nn.Upsample, [null, 2, nearest]]}, published: {mAP: 78.3}}
  CARAFE: {published: {mAP: 79.4}}
  DySample: {replace: {CARAFE: DySample}, published: {mAP: 78.2}}
