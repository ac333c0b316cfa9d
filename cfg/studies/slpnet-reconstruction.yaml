title: "SLP-Net, Table 7: reconstruction losses"
model: slpnet.yaml
columns: [mAP, AP50, AP75, AP_small, AP_medium, AP_large]

variants:
  No reconstruction: {train: {tr: 0.0}, published: {mAP: 53.3}}
  MSE: {train: {tr_kind: mse}, published: {mAP: 53.5}}
  L1: {train: {tr_kind: l1}, published: {mAP: 53.4}}
  SSIM: {train: {tr_kind: ssim}, published: {mAP: 53.7}}
  Perceptual: {train: {tr_kind: perceptual}, published: {mAP: 53.9}}
  TR-Loss: {published: {mAP: 54.6}}
