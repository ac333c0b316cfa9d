title: "SLP-Net, Tables 4 and 5: attention blocks and their edge concentration"
model: slpnet.yaml
columns: [mAP, AP50, AP75, AP_small, AP_medium, AP_large, ECS_G1, ECS_G2, ECS_G3, ECS_G4]

variants:
  No attention: {replace: {MSLSAM: nn.Identity}, published: {mAP: 46.3}}
  ECA: {replace: {MSLSAM: ECAGate}, published: {mAP: 46.9, ECS_G1: 1.02}}
  SE: {replace: {MSLSAM: SEGate}, published: {mAP: 47.2, ECS_G1: 1.04}}
  GAM: {replace: {MSLSAM: GAMGate}, published: {mAP: 48.4, ECS_G1: 0.92}}
  SimAM: {replace: {MSLSAM: SimAMGate}, published: {mAP: 51.1, ECS_G1: 1.05}}
  CBAM: {replace: {MSLSAM: CBAMGate}, published: {mAP: 52.5, ECS_G1: 1.05}}
  MS-LSAM: {published: {mAP: 54.6, ECS_G1: 1.22}}
