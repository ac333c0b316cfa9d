title: "SLP-Net, Table 6: MS-LSAM's kernels, by aspect ratio"
model: slpnet.yaml
columns: [mAP, AP_G1, AP_G2, AP_G3, AP_G4]

variants:
  3x3: {replace: {MSLSAM: SquareLSAM}, published: {AP_G1: 54.1, AP_G4: 10.8}}
  1x7: {replace: {MSLSAM: [MSLSAM, [[7]]]}, published: {AP_G1: 55.3, AP_G4: 18.3}}
  1x11: {replace: {MSLSAM: [MSLSAM, [[11]]]}, published: {AP_G1: 54.6, AP_G4: 20.5}}
  1x21: {replace: {MSLSAM: [MSLSAM, [[21]]]}, published: {AP_G1: 54.3, AP_G4: 21.4}}
  1x7 + 1x11 + 1x21: {published: {AP_G1: 55.8, AP_G4: 23.5}}
