# PP-Set: 4,581 field photos (3,203 train, 916 val, 462 test) with 16,955 peppers, labelled in Pascal VOC.
# It is the main dataset of "SLP-Net: A Dual-Level Contrastive Learning Framework with Stripe Attention for Elongated
# Pepper Detection in Complex Field Environments", which cites it as reference 21. It is not downloaded.
#
# Put your copy in pp-set/ under Ultralytics' datasets_dir (`yolo settings` prints it), in any supported layout, such as
#   JPEGImages/  Annotations/  ImageSets/Main/{train,val,test}.txt      or      train/  valid/  test/
# If your copy spells the classes differently, copy this file and add, say, `class_map: {Green Chilli: Green Chili}`.
path: pp-set
help: PP-Set is not downloaded, so put your copy there, as a VOC folder or as train, valid and test folders

names:
  0: Green Pepper
  1: Green Chili
  2: Red Chili
