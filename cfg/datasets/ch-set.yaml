# CH-Set: healthy and diseased peppers. Its 95 test photos are the cross-scene test of "SLP-Net: A Dual-Level
# Contrastive Learning Framework with Stripe Attention for Elongated Pepper Detection in Complex Field Environments",
# which cites it as reference 22. It is not downloaded.
#
# Put your copy in ch-set/ under Ultralytics' datasets_dir (`yolo settings` prints it), in any supported layout.
# The paper does not say how these classes relate to PP-Set's. To score a PP-Set model, copy this file and add your own
# `class_map:`, which also serves if your copy spells the classes differently.
path: ch-set
help: CH-Set is not downloaded, so put your copy there, as a VOC folder or as train, valid and test folders

names:
  0: healthy
  1: diseased
