"""Sizes after compression."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import brotli
import deflate
import zstandard

# The highest levels take most of a minute for a full library.
LEVELS = {"zstd": 9, "gzip": 6, "brotli": 6}
BEST_LEVELS = {"zstd": 19, "gzip": 9, "brotli": 11}
# Slowest first, so that the threads end at about the same time.
_CODECS: dict[str, Callable[[bytes, int], int]] = {
    "brotli": lambda data, level: len(brotli.compress(data, quality=level, lgwin=24)),
    "zstd": lambda data, level: len(zstandard.compress(data, level)),
    # libdeflate takes a third of zlib's time, and is the same on every host, which Python's zlib is not.
    "gzip": lambda data, level: len(deflate.gzip_compress(data, level)),
}


def compressed_sizes(files: Sequence[bytes], levels: Mapping[str, int]) -> dict[str, int]:
    def total(codec: str) -> int:
        return sum(_CODECS[codec](data, levels[codec]) for data in files)

    # More threads than cores would take time from attribution, which runs meanwhile on one.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        totals = {codec: pool.submit(total, codec) for codec in _CODECS if codec in levels}
        return {codec: totals[codec].result() for codec in levels}
