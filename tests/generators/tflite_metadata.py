"""Add a normalisation and label files to the `described` cases, after tflite_cases.py has run.

pip install tflite-support    # on Python 3.7 to 3.11
python tests/generators/tflite_metadata.py
"""

import tempfile
from pathlib import Path

from tflite_support.metadata_writers import image_classifier, metadata_info

FOLDER = Path(__file__).parents[1] / "data/lite"
MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
LABELS = {
    None: "/m/01\n/m/02\n/m/03\n/m/04\n/m/05\n",
    "de": "Katze\nHund\nEule\nAal\nWal\n",
    "en": "cat, tabby\r\n007\r\n\r\nnaïve\r\n[no]\r\n",
}

with tempfile.TemporaryDirectory() as scratch:
    files = []
    for locale, text in LABELS.items():
        path = Path(scratch, f"labels_{locale}.txt" if locale else "ids.txt")
        path.write_bytes(text.encode())
        files.append(metadata_info.LabelFileMd(str(path), locale))
    for model in FOLDER.glob("described_*.tflite"):
        writer = image_classifier.MetadataWriter.create_from_metadata_info(
            model.read_bytes(),
            input_md=metadata_info.InputImageTensorMd(norm_mean=MEAN, norm_std=STD),
            output_md=metadata_info.ClassificationTensorMd(label_files=files),
        )
        model.write_bytes(writer.populate())
