# SLP-Net: ShuffleNetV2, GhostPAN, MS-LSAM and the NanoDet-Plus head. 1,173,280 parameters at three classes.
nc: 3

train: # this model's defaults for training arguments
  icc: 0.35
  tr: 0.1

backbone:
  # [from, repeats, module, arguments]
  - [-1, 1, ShuffleStem, [24]] # 0
  - [-1, 4, ShuffleStage, [116]] # 1, stride 8
  - [-1, 8, ShuffleStage, [232]] # 2, stride 16
  - [-1, 4, ShuffleStage, [464]] # 3, stride 32

head:
  - [[1, 2, 3], 1, GhostPAN, [96]] # 4, a list of four maps
  - [4, 1, Index, [96, 0]]
  - [-1, 1, MSLSAM, [[7, 11, 21]]] # 6, stride 8
  - [4, 1, Index, [96, 1]]
  - [-1, 1, MSLSAM, [[7, 11, 21]]] # 8, stride 16
  - [4, 1, Index, [96, 2]]
  - [-1, 1, MSLSAM, [[7, 11, 21]]] # 10, stride 32
  - [4, 1, Index, [96, 3]]
  - [-1, 1, MSLSAM, [[7, 11, 21]]] # 12, stride 64
  - [[6, 8, 10, 12], 1, NanoDetect, [nc]]
