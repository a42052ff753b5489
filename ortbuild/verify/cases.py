"""ONNX's layout for a model's test data: `test_data_set_N/input_N.pb` and `output_N.pb`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ortbuild.util.errors import InputError
from ortbuild.verify.tensors import read_value
from ortbuild.verify.values import Port, Session, Value


@dataclass(frozen=True)
class Sample:
    name: str
    feeds: dict[str, Value]
    expected: list[Value] | None


def data_sets(model: Path) -> list[Path]:
    return [path for _, path in sorted(_numbered(model.parent, r"test_data_set_(\d+)").items())]


def read_sample(folder: Path, session: Session) -> Sample:
    inputs = _read_all(folder, "input", session.inputs)
    feeds = {port.name: value for port, value in zip(session.inputs, inputs, strict=True)}
    has_outputs = _numbered(folder, r"output_(\d+)\.pb")
    return Sample(folder.name, feeds, _read_all(folder, "output", session.outputs) if has_outputs else None)


def _read_all(folder: Path, side: str, ports: Sequence[Port]) -> list[Value]:
    files = _numbered(folder, rf"{side}_(\d+)\.pb")
    if sorted(files) != list(range(len(ports))):
        expected = ", ".join(f"{side}_{index}.pb ({port.name})" for index, port in enumerate(ports))
        raise InputError(
            "bad-test-data",
            f"The {side} files in {folder} do not match the model's {side}s.",
            f"It needs exactly these: {expected or 'none'}.",
        )
    return [read_value(files[index], port) for index, port in enumerate(ports)]


def _numbered(folder: Path, pattern: str) -> dict[int, Path]:
    matches = ((re.fullmatch(pattern, path.name, re.IGNORECASE), path) for path in folder.iterdir())
    return {int(match[1]): path for match, path in matches if match}
