"""The .npz files of `--inputs`, on which the models of a reduced build are run."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ortbuild.model.graph import Model
from ortbuild.util.errors import InputError
from ortbuild.verify.cases import Sample
from ortbuild.verify.tensors import from_array
from ortbuild.verify.values import Value

INPUTS_LIMIT = 2_000_000_000


def read_inputs(files: Sequence[Path], models: Sequence[Model]) -> dict[Path, list[Sample]]:
    """Each file is used for every model whose inputs have exactly its names."""
    samples: dict[Path, list[Sample]] = {model.path: [] for model in models}
    for file in files:
        feeds = _read(file)
        matching = [model for model in models if feeds.keys() == set(model.graph.inputs)]
        if not matching:
            expected = "; ".join(f"{model.path} takes {', '.join(model.graph.inputs)}" for model in models)
            raise InputError(
                "bad-test-data",
                f"No model has just the inputs in {file}, which are {', '.join(feeds) or 'none'}.",
                f"Name each array after an input: {expected}.",
            )
        for model in matching:
            samples[model.path].append(Sample(file.name, feeds, None))
    return samples


def _read(file: Path) -> dict[str, Value]:
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > INPUTS_LIMIT:
                raise ValueError(f"it is over the limit of {INPUTS_LIMIT:,} bytes")
        with np.load(file, allow_pickle=False) as arrays:
            return {name: from_array(np.asarray(arrays[name])) for name in arrays.files}
    except (zipfile.BadZipFile, ValueError, TypeError, EOFError, KeyError, MemoryError) as error:
        raise InputError(
            "bad-test-data",
            f"{file} is not an .npz file of arrays: {error}.",
            "Write it with numpy.savez(FILE, input_name=array, ...).",
        ) from error
