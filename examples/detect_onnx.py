"""Detect fruit with an ONNX export and nothing but ONNX Runtime, OpenCV and NumPy.

python detect_onnx.py best.onnx photo.jpg
"""

import ast
import sys

import cv2
import numpy as np
import onnxruntime


class Detector:
    """For exports made on a CPU with the default `batch=1` and without `nms=True`."""

    def __init__(self, file: str, iou: float = 0.7) -> None:
        self.session, self.iou = onnxruntime.InferenceSession(file), iou
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.names, (self.height, self.width) = (ast.literal_eval(metadata[key]) for key in ("names", "imgsz"))
        self.conf = float(metadata.get("f05_conf", 0.25))

    def __call__(self, bgr: np.ndarray) -> list[tuple[str, float, list[float]]]:
        """Class name, confidence and x1, y1, x2, y2 in the photo's pixels, best first."""
        gain = min(self.height / bgr.shape[0], self.width / bgr.shape[1])
        w, h = round(bgr.shape[1] * gain), round(bgr.shape[0] * gain)
        left, top = (self.width - w) // 2, (self.height - h) // 2
        canvas = np.full((self.height, self.width, 3), 114, np.uint8)
        canvas[top : top + h, left : left + w] = cv2.resize(bgr, (w, h))
        rows = self.session.run(None, {"images": cv2.dnn.blobFromImage(canvas, 1 / 255, swapRB=True)})[0][0].T

        rows = rows[rows[:, 4:].max(1) > self.conf]  # centre x, centre y, width, height, then a score per class
        corner, size, scores = rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4], rows[:, 4:].max(1)
        kept = cv2.dnn.NMSBoxes(np.hstack((corner, size)).tolist(), scores.tolist(), self.conf, self.iou)
        boxes = (np.hstack((corner, corner + size)) - [left, top] * 2) / ([w / bgr.shape[1], h / bgr.shape[0]] * 2)
        boxes = boxes.clip(0, bgr.shape[1::-1] * 2)
        return [(self.names[int(rows[i, 4:].argmax())], float(scores[i]), boxes[i].tolist()) for i in kept]


if __name__ == "__main__":
    photo = cv2.imread(sys.argv[2])
    if photo is None:
        sys.exit(f"{sys.argv[2]} cannot be read as a photo.")
    for name, score, box in Detector(sys.argv[1])(photo):
        print(name, f"{score:.3f}", *(f"{edge:.1f}" for edge in box), sep="\t")
