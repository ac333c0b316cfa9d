"""The largest input that is read. Each limit is far above real data and is checked before the work is done."""

JPEG_PIXELS = 175_000_000  # just under the size at which Pillow refuses any photo; a JPEG decodes at reduced size
OTHER_PIXELS = 80_000_000
LABEL_BYTES = 32 * 2**20  # LabelMe embeds the photo in its label file
TEXT_LABEL_BYTES = 8 * 2**20
COCO_BYTES = 2**30
LIST_BYTES = 32 * 2**20
YAML_BYTES = 2**18
BOXES_PER_PHOTO = 10_000
PROBLEMS_PER_FILE = 100
CLASSES = 10_000
FOLDER_DEPTH = 32
ARCHIVE_FILES = 2_000_000
ARCHIVE_EXPANSION = 100  # photos barely compress; only applied past 1 GiB
