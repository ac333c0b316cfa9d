# Our own detector for CPUs and small boards: MobileNetV4-conv-small, a top-down neck and a slim head.
nc: 2

train: # this model's defaults for training arguments
  lr0: 0.02
  paste: 14
  scale: 0.3
  hsv_s: 0.4
  hsv_v: 0.3

backbone:
  # [from, repeats, module, arguments]
  - [-1, 1, ReLUConv, [32, 3, 2]] # 0
  - [-1, 1, ReLUConv, [32, 3, 2]]
  - [-1, 1, ReLUConv, [32]]
  - [-1, 1, ReLUConv, [96, 3, 2]]
  - [-1, 1, ReLUConv, [64]] # 4, stride 8
  - [-1, 1, UIB, [96, 5, 5, 3, 2]]
  - [-1, 4, UIB, [96, 0, 3, 2]]
  - [-1, 1, UIB, [96, 3, 0, 4]] # 7, stride 16
  - [-1, 1, UIB, [128, 3, 3, 6, 2]]
  - [-1, 1, UIB, [128, 5, 5, 4]]
  - [-1, 1, UIB, [128, 0, 5, 4]]
  - [-1, 1, UIB, [128, 0, 5, 3]]
  - [-1, 2, UIB, [128, 0, 3, 4]] # 12, stride 32

head:
  - [-1, 1, SPPF, [128, 5]] # 13, stride 32
  - [[7, -1], 1, UpSum, [96]]
  - [-1, 1, C2f, [96]] # 15, stride 16
  - [[4, -1], 1, UpSum, [64]]
  - [-1, 1, C2f, [64]] # 17, stride 8
  - [[17, 15, 13], 1, SlimDetect, [nc]]
