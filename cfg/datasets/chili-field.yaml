# 840 field photos of chili plants (600 train, 119 val, 121 test), built on first use from their public source.
#
# Photos and labels: "chili disease" v1 on Roboflow Universe, marked Public Domain by its uploader,
#   https://universe.roboflow.com/dataset-jwuyd/chili-disease-qlpmd-nzjht/dataset/1
# as mirrored in the GitHub repository jayawardhnaRMA/final_assi_03.
#
# chili-field.csv lists the photos used and their splits. It leaves out the source's rotated copies, and keeps photos
# taken within 10 s of each other in one split. The source's two diseases are merged, because its copies of one photo
# often disagree about which it is.
path: chili-field # under Ultralytics' datasets_dir
train: images/train
val: images/val
test: images/test

names:
  0: healthy
  1: diseased

download: |
  from slp_yolo.data.chili_field import build

  build(yaml["path"])
