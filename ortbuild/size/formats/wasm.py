"""WebAssembly modules and objects."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from ortbuild.binary.wasm import FUNCTION, I32_CONST, Reader, Segment, data_segments, imports, sections
from ortbuild.size.image import Image, Numbers, Region, Span, read_at, translate, wrong_symbols

_CALL = 0x10
_FUNCTION_NAMES, _SYMBOL_TABLE = 1, 8
_DATA_SYMBOL, _SECTION_SYMBOL = 1, 3
_UNDEFINED, _EXPLICIT_NAME = 0x10, 0x40
_NUMBER = rb"([\x80-\xff]{0,4}[\x00-\x7f])"
# With threads, a segment does not state its address. Code copies it there.
_MEMORY_INIT = re.compile(rb"\x41" + _NUMBER + rb"\x41\x00\x41" + _NUMBER + rb"\xfc\x08" + _NUMBER + rb"\x00")
_ESCAPE = re.compile(r"\\([0-9a-f]{2})")


def read_wasm(data: bytes, label: str, symbol_map: bytes | None = None) -> Image:
    """`symbol_map` is what Emscripten's `--emit-symbol-map` wrote."""
    image = Image(len(data), [])
    bodies: list[tuple[int, int]] = []
    segments: list[Segment] = []
    names: dict[int, str] = {}
    imported = 0
    for name, body in sections(data):
        region = Region(name, body.position, body.end - body.position)
        if name == "import":
            imported = sum(kind == FUNCTION for kind, _ in imports(body))
        elif name == "code":
            region = region._replace(kind="code")
            bodies = [(body.position, body.block().end) for _ in range(body.number())]
        elif name == "data":
            region = region._replace(kind="data")
            segments = list(data_segments(body))
        elif name in ("name", "linking"):
            names |= _names(body) if name == "name" else _linking_names(body)
        image.regions.append(region)
    if symbol_map and not names:
        lines = (line.partition(":") for line in symbol_map.decode(errors="replace").splitlines())
        names = {int(index): _unescaped(name) for index, _, name in lines}
        if len(names) != imported + len(bodies):
            raise wrong_symbols(label)
    # wasm-opt gives a function of its own making a number for a name.
    image.symbols = [
        Span(symbol, start, end - start)
        for index, (start, end) in enumerate(bodies, imported)
        if (symbol := names.get(index)) and not symbol.isdigit()
    ]
    if image.symbols:
        starts = np.array([start for start, _ in bodies], np.int64)
        image.functions.append(starts)
        _references(data, image, starts, imported, segments)
    return image


def _parts(reader: Reader, wanted: int) -> Iterator[Reader]:
    while reader.position < reader.end:
        kind, part = reader.number(), reader.block()
        if kind == wanted:
            yield part


def _names(reader: Reader) -> dict[int, str]:
    parts = _parts(reader, _FUNCTION_NAMES)
    return {part.number(): _unescaped(part.text()) for part in parts for _ in range(part.number())}


def _linking_names(reader: Reader) -> dict[int, str]:
    reader.number()
    names = {}
    for table in _parts(reader, _SYMBOL_TABLE):
        for _ in range(table.number()):
            kind, flags = table.number(), table.number()
            if kind == _DATA_SYMBOL:
                table.text()
                for _ in range(0 if flags & _UNDEFINED else 3):
                    table.number()
                continue
            index = table.number()
            if kind != _SECTION_SYMBOL and (flags & _EXPLICIT_NAME or not flags & _UNDEFINED):
                name = table.text()
                if kind == FUNCTION:
                    names[index] = name
    return names


def _unescaped(name: str) -> str:
    for code, character in (("\\20", " "), ("\\2c", ","), ("\\28", "("), ("\\29", ")")):
        name = name.replace(code, character)
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), name)


def _references(data: bytes, image: Image, starts: Numbers, imported: int, segments: list[Segment]) -> None:
    code = next(region for region in image.regions if region.kind == "code")
    copied = {
        Reader(index).number(): Reader(address).number()
        for address, _, index in _MEMORY_INIT.findall(data, code.start, code.start + code.size)
    }
    placed = [
        (where, size, start)
        for index, (address, size, start) in enumerate(segments)
        if (where := copied.get(index) if address is None else address) is not None
    ]

    def operands(instruction: int) -> tuple[Numbers, Numbers]:
        """Those of two bytes or more. Any other byte may look like one that is shorter."""
        found = np.frombuffer(data, np.uint8, code.size, code.start)
        places = code.start + np.flatnonzero((found[:-1] == instruction) & (found[1:] >= 0x80))
        word, values, goes_on = read_at(data, places + 1, "<u4"), np.zeros_like(places), np.ones_like(places)
        for index in range(4):
            values |= goes_on * (word >> 8 * index & 0x7F) << 7 * index
            goes_on &= word >> 8 * index + 7
        return places, values

    places, callees = operands(_CALL)
    known = (callees >= imported) & (callees < imported + len(starts))
    image.refer(places[known], starts[callees[known] - imported])
    places, addresses = operands(I32_CONST)
    image.refer(places, translate(addresses, placed))
    aligned = [np.arange(start + -address % 4, start + size - 2, 4) for address, size, start in placed]
    places = np.concatenate([np.zeros(0, np.int64), *aligned])
    image.refer(places, translate(read_at(data, places, "<u4"), placed))
