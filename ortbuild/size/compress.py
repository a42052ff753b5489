"""Sizes after compression."""

import gzip
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import brotli
import zstandard

# The highest levels take most of a minute for a full library.
LEVELS = {"zstd": 9, "gzip": 6, "brotli": 6}
BEST_LEVELS = {"zstd": 19, "gzip": 9, "brotli": 11}
_CODECS: dict[str, Callable[[bytes, int], bytes]] = {
    "zstd": lambda data, level: zstandard.compress(data, level),
    "gzip": lambda data, level: gzip.compress(data, level),
    "brotli": lambda data, level: brotli.compress(data, quality=level, lgwin=24),
}


def compressed_sizes(files: Sequence[bytes], levels: Mapping[str, int]) -> dict[str, int]:
    def total(codec: str) -> int:
        return sum(len(_CODECS[codec](data, levels[codec])) for data in files)

    with ThreadPoolExecutor() as pool:
        return dict(zip(levels, pool.map(total, levels), strict=True))
