"""The files of ortbuild that can change an archive's bytes, found by following imports."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path

from ortbuild.util.files import hash_file, hash_value

PACKAGE = Path(__file__).parents[1]
_MAKE = "pipeline/make.py"
# Parsing a hundred modules would take longer than all the rest of an unchanged build.
_IMPORT = re.compile(r"^ *from ortbuild\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


def build_logic_files(start: str = _MAKE) -> set[Path]:
    """The module that writes an archive, those that it imports, and the other files in their packages."""
    modules: set[Path] = set()
    waiting = {PACKAGE / start}
    while waiting:
        modules.add(module := waiting.pop())
        waiting |= set(_imported_by(module)) - modules
    return modules.union(*map(_data_files, {module.parent for module in modules}))


@functools.cache
def build_logic_hash(start: str = _MAKE) -> str:
    files = build_logic_files(start)
    return hash_value({file.relative_to(PACKAGE).as_posix(): hash_file(file) for file in files})


def _imported_by(module: Path) -> Iterator[Path]:
    for parent, names in _IMPORT.findall(module.read_text(encoding="utf-8")):
        path = PACKAGE.joinpath(*parent.split("."))
        if not path.is_dir():
            yield path.with_suffix(".py")
            continue
        yield path / "__init__.py"
        yield from filter(Path.is_file, (path / f"{name}.py" for name in re.findall(r"\w+", names)))


def _data_files(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.is_file() and path.suffix != ".py":
            yield path
        elif path.is_dir() and path.name != "__pycache__" and not (path / "__init__.py").exists():
            yield from _data_files(path)
