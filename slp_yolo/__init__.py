"""Pepper detection in the field, as an add-on to Ultralytics.

An ordinary install activates itself. Where `.pth` files are skipped, importing this package activates it.
"""

from _slp_yolo_hook import EARLY

# The module that checkpoints name for our classes. Ultralytics would `pip install` a missing top-level name, but
# reports a missing module of its own, and its restricted loading accepts modules at this depth. Never change it.
PICKLED_AS = "ultralytics.nn.modules.slp_yolo"

if EARLY:
    from slp_yolo.plugin import patch

    for _name in EARLY:
        patch(_name)
