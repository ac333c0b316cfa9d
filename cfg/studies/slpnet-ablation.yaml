title: "SLP-Net, Table 2: ICC, MS-LSAM and TR-Loss"
model: slpnet.yaml
train: {views: 2} # also without ICC, whose gain would otherwise include seeing every photo twice
columns: [mAP, AP50, AP75, AP_small, AP_medium, AP_large]

variants:
  Baseline:
    replace: &no-attention {MSLSAM: nn.Identity}
    train: {icc: 0.0, tr: 0.0}
    published: {mAP: 40.8}
  ICC:
    replace: *no-attention
    train: {tr: 0.0}
    published: {mAP: 43.0}
  MS-LSAM:
    train: {icc: 0.0, tr: 0.0}
    published: {mAP: 52.5}
  TR-Loss:
    replace: *no-attention
    train: {icc: 0.0}
    published: {mAP: 41.7}
  ICC + MS-LSAM:
    train: {tr: 0.0}
    published: {mAP: 53.3}
  ICC + TR-Loss:
    replace: *no-attention
    published: {mAP: 46.3}
  MS-LSAM + TR-Loss:
    train: {icc: 0.0}
    published: {mAP: 53.1}
  SLP-Net:
    published: {mAP: 54.6}
