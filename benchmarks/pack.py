"""FOLDER TARGET...: put the images in archives, a Parquet table, or under an s3:// prefix."""

import io
import os
import sys
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

files = sorted(Path(sys.argv[1]).iterdir())


def to_tar(target):
    with tarfile.open(target, "w:gz" if target.endswith("gz") else "w") as archive:
        for path in files:
            (info := tarfile.TarInfo(path.name)).size = len(data := path.read_bytes())
            archive.addfile(info, io.BytesIO(data))


def to_zip(target):
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in files:
            archive.writestr(path.name, path.read_bytes())


def to_parquet(target):
    """With the 100 rows to a group that Hugging Face gives images."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    images = [{"bytes": path.read_bytes(), "path": path.name} for path in files]
    pq.write_table(pa.table({"image": images}), target, row_group_size=100)


def to_s3(target):
    import botocore.session

    client = botocore.session.Session().create_client(
        "s3", endpoint_url=os.environ["UNDELAYED_URL"]
    )
    bucket, prefix = target.removeprefix("s3://").split("/", 1)

    def upload(path):
        client.put_object(Bucket=bucket, Key=f"{prefix}/{path.name}", Body=path.read_bytes())

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(upload, files))


for target in sys.argv[2:]:
    if target.startswith("s3://"):
        to_s3(target)
    elif not os.path.exists(target):
        {"zip": to_zip, "parquet": to_parquet}.get(target.rpartition(".")[2], to_tar)(target)
