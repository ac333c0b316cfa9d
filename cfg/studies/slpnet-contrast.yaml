title: "SLP-Net, Table 3: contrastive losses"
model: slpnet.yaml
train: {views: 2} # also without ICC, whose gain would otherwise include seeing every photo twice
columns: [mAP, AP50, AP75, AP_small, AP_medium, AP_large]

variants:
  No contrast: {train: {icc: 0.0}, published: {mAP: 53.1}}
  SimCLR: {train: {icc_kind: simclr}, published: {mAP: 50.3}}
  BYOL: {train: {icc_kind: byol}, published: {mAP: 50.9}}
  MoCo-v3: {train: {icc_kind: moco}, published: {mAP: 52.5}}
  SupCon: {train: {icc_kind: supcon}, published: {mAP: 54.2}}
  ICC: {published: {mAP: 54.6}}
