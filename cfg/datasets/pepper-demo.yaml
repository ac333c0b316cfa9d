# Synthetic scenes of long, curved peppers partly behind leaves, drawn on first use with no download.
# They show that training works. They are not photos, and say nothing about accuracy in a field.
path: pepper-demo # under Ultralytics' datasets_dir
train: images/train
val: images/val

names:
  0: green pepper
  1: red pepper

download: |
  from slp_yolo.data.scenes import write_scenes

  write_scenes(yaml["path"], train=240, val=48, size=256, seed=0)
