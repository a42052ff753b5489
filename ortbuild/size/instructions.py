"""What machine code calls and points to, found by the patterns of a few instructions.

A full disassembly would take a minute. Bytes that only look like such an instruction seldom give an
address that is in the file, and hardly ever the start of a function.
"""

from collections.abc import Iterator

import numpy as np

from ortbuild.binary.info import Section
from ortbuild.size.image import Image, Numbers, read_at, rows

_References = Iterator[tuple[Numbers, Numbers]]
"""Offsets in a section, and the addresses that they refer to."""
_PAGE_REACH = 8
# lea, mov, cmp, and calls through memory.
_MEMORY_OPCODES = (0x8D, 0x8B, 0x8A, 0x89, 0x88, 0xC7, 0xC6, 0x39, 0x3B, 0x80, 0x83, 0xFF)


def find_references(data: bytes, image: Image, machine: str) -> None:
    scanner = {"x86_64": _x86_64, "x86": _x86, "aarch64": _aarch64}.get(machine)
    for section in image.sections:
        if scanner and section.is_code:
            for places, addresses in scanner(data, section):
                image.refer(places + section.offset, image.offsets(addresses))


def _relative(data: bytes, section: Section, before: Numbers) -> tuple[Numbers, Numbers]:
    return before, section.address + before + 5 + read_at(data, section.offset + before + 1, "<i4")


def _x86(data: bytes, section: Section) -> _References:
    """Calls and jumps. Data is named by absolute addresses, which have relocations."""
    code = np.frombuffer(data, np.uint8, section.size, section.offset)
    yield _relative(data, section, np.flatnonzero(code & 0xFE == 0xE8))
    yield _relative(data, section, np.flatnonzero((code[:-1] == 0x0F) & (code[1:] & 0xF0 == 0x80)) + 1)


def _x86_64(data: bytes, section: Section) -> _References:
    yield from _x86(data, section)
    code = np.frombuffer(data, np.uint8, section.size, section.offset)
    # The operand byte for an address from the instruction pointer, after an opcode that can take one.
    operands = np.flatnonzero(code[5:] & 0xC7 == 0x05) + 5
    is_vector = (code[operands - 2] == 0x0F) | (code[operands - 3] == 0x0F) | (code[operands - 3] == 0xC5)
    is_vector |= (code[operands - 4] == 0xC4) | (code[operands - 5] == 0x62)
    yield _relative(data, section, operands[is_vector | np.isin(code[operands - 1], _MEMORY_OPCODES)])


def _aarch64(data: bytes, section: Section) -> _References:
    words = rows(data, section, "<u4", 1)[:, 0]

    def signed(values: Numbers, bits: int) -> Numbers:
        return ((values & (1 << bits) - 1) ^ 1 << bits - 1) - (1 << bits - 1)

    def immediate(at: Numbers) -> Numbers:
        return signed((words[at] >> 5 << 2) | (words[at] >> 29 & 3), 21)

    branches = np.flatnonzero(words & 0x7C000000 == 0x14000000)
    yield 4 * branches, section.address + 4 * (branches + signed(words[branches], 26))
    near = np.flatnonzero(words & 0x9F000000 == 0x10000000)
    yield 4 * near, section.address + 4 * near + immediate(near)
    # ADRP names a page, and an ADD or a load soon after it, on the same register, the place in that page.
    pages = np.flatnonzero(words & 0x9F000000 == 0x90000000)
    for distance in range(1, _PAGE_REACH + 1):
        pages = pages[pages + distance < len(words)]
        instruction = words[pages + distance]
        adds, loads = instruction & 0xFFC00000 == 0x91000000, instruction & 0x3B000000 == 0x39000000
        scale = np.where(adds, 0, np.where(instruction & 0x04800000 == 0x04800000, 4, instruction >> 30))
        paired = (adds | loads) & (instruction >> 5 & 31 == words[pages] & 31)
        page = ((section.address + 4 * pages >> 12) + immediate(pages)) << 12
        yield 4 * pages[paired], (page + ((instruction >> 10 & 0xFFF) << scale))[paired]
        pages = pages[~paired]
