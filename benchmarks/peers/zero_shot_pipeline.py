"""CLASSES FOLDER: transformers' zero-shot pipeline, as its documentation uses it."""

import sys
from pathlib import Path

from transformers import pipeline

classes, paths = sys.argv[1].split(","), sorted(map(str, Path(sys.argv[2]).iterdir()))
classify = pipeline("zero-shot-image-classification", "google/siglip-base-patch16-224")
for path, answers in zip(paths, classify(paths, candidate_labels=classes)):
    print(path, answers[0]["label"], sep="\t")
