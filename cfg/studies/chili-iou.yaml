title: "Improved YOLOv8n, Figure 20: box losses"
model: yolov8n-chili.yaml
train: {pretrained: false}
columns: [mAP, AP50, AP75, F0.5]

variants:
  CIoU: # the default
  DIoU: {train: {iou_loss: diou}}
  GIoU: {train: {iou_loss: giou}}
  EIoU: {train: {iou_loss: eiou}}
  SIoU: {train: {iou_loss: siou}}
