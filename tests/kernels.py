"""List the kernels that a library registers, which the C API has no call for.

Each kernel has a function `BuildKernelCreateInfo<...>`, which survives the link only if a registry's table
names it. Run as a program, this calls each at its address in the symbol table, and reads the `KernelDef`
that it returns. The structures mirror that class as libstdc++ lays it out.
"""

import ctypes
import json
import re
import subprocess
import sys
from ctypes import POINTER, Structure, c_int, c_size_t, c_void_p
from pathlib import Path

from ortbuild.binary.elf_tables import parse_tables


class String(Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t), ("inline", c_size_t * 2))

    def __str__(self):
        return ctypes.string_at(self.data, self.size).decode()


class Constraint(Structure):
    """A node of `std::unordered_map<std::string, std::vector<MLDataType>>`."""

    _fields_ = (("next", c_void_p), ("name", String), ("begin", c_void_p), ("end", c_void_p))


class KernelDef(Structure):
    _fields_ = (
        ("operator", String),
        ("since", c_int),
        ("until", c_int),
        ("domain", String),
        ("provider", String),
        ("buckets", c_size_t * 2),
        ("first_constraint", c_void_p),
    )


class KernelCreateInfo(Structure):
    _fields_ = (("definition", POINTER(KernelDef)), ("rest", c_size_t * 15))


def list_kernels(library, symbols):
    """Sorted `[provider, domain, operator, since, until, [[constraint, [type, ...]], ...]]`."""
    done = subprocess.run(
        [sys.executable, __file__, library, symbols], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def constraints(definition, names):
    node = definition.first_constraint
    while node:
        constraint = Constraint.from_address(node)
        types = (c_void_p * ((constraint.end - constraint.begin) // 8)).from_address(constraint.begin)
        # Each type is a static object, so its symbol is its name.
        yield str(constraint.name), sorted(names[address] for address in types)
        node = constraint.next


def main(library, symbols):
    elf = parse_tables(Path(symbols).read_bytes(), symbols)
    table = [(s.name, elf.sections[s.section].address + s.start) for s in elf.symbols if s.size]
    base = ctypes.cast(ctypes.CDLL(library).OrtGetApiBase, c_void_p).value - dict(table)["OrtGetApiBase"]
    names = {base + address: name for name, address in table}
    kernels = []
    for name, address in table:
        # A lambda inside one of these functions starts with _ZZN, and a split-off part has a dot.
        if (
            name.startswith("_ZN11onnxruntime")
            and name.endswith("16KernelCreateInfoEv")
            and "21Build" in name
        ):
            pointer = ctypes.CFUNCTYPE(KernelCreateInfo)(base + address)().definition
            if pointer:
                d = pointer.contents
                identity = (str(d.provider), str(d.domain), str(d.operator), d.since, d.until)
                kernels.append((*identity, sorted(constraints(d, names))))
    json.dump(sorted(kernels), sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])


def api_functions(header):
    """The members of `struct OrtApi`, in order."""
    code = re.sub(r"/\*.*?\*/|//[^\n]*", "", header.read_text(), flags=re.DOTALL)
    members = re.search(r"^struct OrtApi \{(.*?)^\};", code, re.DOTALL | re.MULTILINE)[1]
    members = re.sub(r"ORT_CLASS_RELEASE\(", "ORT_API2_STATUS(Release", members)
    members = re.sub(r"ORT_API_T\([^,]+,", "ORT_API2_STATUS(", members)
    return re.findall(r"(?:ORT_API2_STATUS\(|ORT_API_CALL\*)\s*(\w+)", members)
