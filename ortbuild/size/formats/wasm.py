"""WebAssembly modules and objects."""

import re

import numpy as np

from ortbuild.binary import wasm
from ortbuild.binary.info import Section
from ortbuild.binary.wasm import Reader, Segment
from ortbuild.size.image import Image, Numbers, Span, read_at, translate, wrong_symbols

_CALL = 0x10
_NUMBER = rb"([\x80-\xff]{0,4}[\x00-\x7f])"
# With threads, a segment has no address in its header. Code copies it to one.
_MEMORY_INIT = re.compile(rb"\x41" + _NUMBER + rb"\x41\x00\x41" + _NUMBER + rb"\xfc\x08" + _NUMBER + rb"\x00")


def wasm_image(data: bytes, label: str, symbol_map: bytes | None = None) -> Image:
    image = Image(len(data), [])
    bodies: list[tuple[int, int]] = []
    segments: list[Segment] = []
    names: dict[int, str] = {}
    imported = 0
    for name, body in wasm.sections(data):
        section = Section(name, body.position, body.end - body.position)
        if name == "import":
            imported = sum(kind == wasm.FUNCTION for kind, _ in wasm.imports(body))
        elif name == "code":
            section = section._replace(executable=True, loaded=True)
            bodies = [(body.position, body.block().end) for _ in range(body.number())]
        elif name == "data":
            section = section._replace(loaded=True)
            segments = list(wasm.data_segments(body))
        elif name in ("name", "linking"):
            names |= wasm.function_names(body) if name == "name" else wasm.linking_names(body)
        image.sections.append(section)
    if symbol_map and not names:
        names = wasm.parse_symbol_map(symbol_map)
        if len(names) != imported + len(bodies):
            raise wrong_symbols(label)
    # wasm-opt gives a function that it generates a number for a name.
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


def _references(data: bytes, image: Image, starts: Numbers, imported: int, segments: list[Segment]) -> None:
    code = next(section for section in image.sections if section.is_code)
    copied = {
        Reader(index).number(): Reader(address).number()
        for address, _, index in _MEMORY_INIT.findall(data, code.offset, code.offset + code.size)
    }
    ranges = [
        (destination, size, start)
        for index, (address, size, start) in enumerate(segments)
        if (destination := copied.get(index) if address is None else address) is not None
    ]

    def operands(instruction: int) -> tuple[Numbers, Numbers]:
        """The offsets and values of operands of two bytes or more. Shorter ones match too much else."""
        code_bytes = np.frombuffer(data, np.uint8, code.size, code.offset)
        places = code.offset + np.flatnonzero((code_bytes[:-1] == instruction) & (code_bytes[1:] >= 0x80))
        word, values, more = (
            read_at(data, places + 1, "<u4"),
            np.zeros_like(places),
            np.ones_like(places),
        )
        for index in range(4):
            values |= more * (word >> 8 * index & 0x7F) << 7 * index
            more &= word >> 8 * index + 7
        return places, values

    places, callees = operands(_CALL)
    valid = (callees >= imported) & (callees < imported + len(starts))
    image.refer(places[valid], starts[callees[valid] - imported])
    places, addresses = operands(wasm.I32_CONST)
    image.refer(places, translate(addresses, ranges))
    aligned = [np.arange(start + -address % 4, start + size - 2, 4) for address, size, start in ranges]
    places = np.concatenate([np.zeros(0, np.int64), *aligned])
    image.refer(places, translate(read_at(data, places, "<u4"), ranges))
