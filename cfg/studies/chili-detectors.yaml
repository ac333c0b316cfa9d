title: "Improved YOLOv8n, Tables 1 and 2: other detectors"
train: {pretrained: false}
columns: [mAP, AP50, P, R, F0.5, Parameters, GFLOPs, MB]

variants:
  YOLOv8n: {model: yolov8n.yaml, published: {mAP: 74.2}}
  YOLOv5n: {model: yolov5n.yaml, published: {mAP: 70.1}}
  YOLOv6n: {model: yolov6n.yaml, published: {mAP: 74.1}}
  YOLOv9c: {model: yolov9c.yaml, published: {mAP: 72.1}}
  YOLOv10n: {model: yolov10n.yaml, published: {mAP: 69.0}}
  RT-DETR-L: {model: rtdetr-l.yaml, published: {mAP: 74.6}}
  Improved YOLOv8n: {model: yolov8n-chili.yaml, published: {mAP: 79.4}}
