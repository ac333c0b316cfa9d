# The improved YOLOv8n: HGNetV2, CARAFE, C2f-DRB and a SEAM head. 2,120,674 parameters, fused, at two classes.
nc: 2

backbone:
  # [from, repeats, module, arguments]
  - [-1, 1, HGStem, [8, 16]] # 0, stride 4
  - [-1, 2, HGBlock, [16, 32, 3]]
  - [-1, 1, DWConv, [32, 3, 2, 1, False]]
  - [-1, 2, HGBlock, [24, 128, 3]] # 3, stride 8
  - [-1, 1, DWConv, [128, 3, 2, 1, False]]
  - [-1, 2, HGBlock, [48, 256, 5, True, False]] # middle width, width, kernel, light units, residual
  - [-1, 2, HGBlock, [48, 256, 5, True, True]]
  - [-1, 2, HGBlock, [48, 256, 5, True, True]] # 7, stride 16
  - [-1, 1, DWConv, [256, 3, 2, 1, False]]
  - [-1, 2, HGBlock, [96, 256, 5, True, False]]
  - [-1, 1, SPPF, [256, 5]] # 10, stride 32

head:
  - [-1, 1, CARAFE, []]
  - [[-1, 7], 1, Concat, [1]]
  - [-1, 1, C2f, [128]] # 13
  - [-1, 1, CARAFE, []]
  - [[-1, 3], 1, Concat, [1]]
  - [-1, 1, C2fDRB, [64]] # 16, stride 8
  - [-1, 1, Conv, [64, 3, 2]]
  - [[-1, 13], 1, Concat, [1]]
  - [-1, 1, C2fDRB, [128]] # 19, stride 16
  - [-1, 1, Conv, [128, 3, 2]]
  - [[-1, 10], 1, Concat, [1]]
  - [-1, 1, C2fDRB, [256]] # 22, stride 32
  - [[16, 19, 22], 1, SEAMDetect, [nc]]
