"""MODEL SECONDS: images a second with no files and no decoding, in one stream per processor."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import infer_cli as ic
from infer_cli.support.cpus import usable_cpus

streams = usable_cpus()
model = ic.Model.build(ic.load(sys.argv[1]), streams=streams)
batch = np.random.default_rng(0).normal(size=(1, 3, 224, 224)).astype(np.float32)


def rate(seconds):
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        model.predict([batch])
        count += 1
    return count / elapsed


with ThreadPoolExecutor(streams) as pool:
    list(pool.map(rate, [0.5] * streams))
    print(sum(pool.map(rate, [float(sys.argv[2])] * streams)))
