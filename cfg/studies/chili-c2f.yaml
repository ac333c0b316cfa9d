title: "Improved YOLOv8n, Table 5: C2f variants and their positions"
model: yolov8n-chili.yaml
replace: {CARAFE: [nn.Upsample, [null, 2, nearest]], C2fDRB: C2f} # HGNetV2 and SEAM only
train: {pretrained: false}
columns: [F0.5, P, R, mAP, Parameters, GFLOPs]

variants:
  C2f: {published: {F0.5: 95.46}}
  DBB at 16: {replace: {16: C2fDBB}, published: {F0.5: 94.11}}
  ODConv at 16: {replace: {16: C2fODConv}, published: {F0.5: 95.76}}
  Faster at 16: {replace: {16: C2fFaster}, published: {F0.5: 94.45}}
  DRB at 16: {replace: {16: C2fDRB}, published: {F0.5: 96.00}}
  DRB at 16 and 19: {replace: {16: C2fDRB, 19: C2fDRB}, published: {F0.5: 95.39}}
  DRB at 16, 19 and 22: {replace: {16: C2fDRB, 19: C2fDRB, 22: C2fDRB}, published: {F0.5: 96.34}}
