"""An import from end to end: fetch the package, pack it as an archive, check that, and deliver it."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from ortbuild.archive.containers import ZSTD
from ortbuild.archive.read import read_record, symbols_of
from ortbuild.archive.write import compressor_identity
from ortbuild.checks.result import Check
from ortbuild.pipeline.build_logic import build_logic_hash
from ortbuild.pipeline.delivery import deliver_build, passing
from ortbuild.pipeline.identity import VERSIONED_LIBRARIES
from ortbuild.pipeline.importing.contents import find_library
from ortbuild.pipeline.importing.repack import repack
from ortbuild.pipeline.options import BuildOptions, BuildResult
from ortbuild.pipeline.signer import prepare_signer
from ortbuild.recipe.plan import Plan, Source
from ortbuild.recipe.tables import tables
from ortbuild.sources.fetch import fetch
from ortbuild.sources.pins import pin_source
from ortbuild.util.cache import Cache
from ortbuild.util.files import hash_value, is_sealed, read_bytes, remove, seal
from ortbuild.util.reporter import Reporter
from ortbuild.util.unpack import unpack
from ortbuild.verify.options import RunOptions
from ortbuild.verify.suite import verify_archive

_LICENCE_LIMIT = 10**7


def import_archive(plan: Plan, options: BuildOptions, cache: Cache, reporter: Reporter) -> BuildResult:
    assert plan.imports
    signer = prepare_signer(plan.signing) if plan.signing and options.sign else None
    options.out.mkdir(parents=True, exist_ok=True)
    build_id = _identify(plan)
    with ExitStack() as stack:
        runtime = stack.enter_context(runtime_for_plugin(plan, options, cache, reporter))
        entry = stack.enter_context(cache.locked("builds", build_id[:16], reporter))
        if not (cached := is_sealed(entry)):
            with _unpacked(plan.sources[0], plan.imports.file, options.bundle, cache, reporter) as top:
                with reporter.step("Packing"):
                    repack(
                        plan,
                        build_id,
                        top,
                        top.with_name("staging"),
                        packed := top.with_name("out"),
                        reporter,
                    )
                seal(packed, packed.iterdir())
                remove(entry)
                shutil.move(packed, entry)
        (archive,) = entry.glob(f"*{build_id[:12]}{ZSTD.suffix}")

        def verify(archive: Path) -> Sequence[Check]:
            run = RunOptions(runtime=runtime, library_path=options.library_path)
            return verify_archive(archive, cache, reporter, run)

        checks, variant = passing(archive, verify(archive)), read_record(archive).variant
        result = BuildResult(build_id, variant, archive, symbols_of(archive), checks, cached, None, None)
        return deliver_build(result, plan, options, signer, verify, None, cache, reporter)


@contextmanager
def runtime_for_plugin(
    plan: Plan, options: BuildOptions, cache: Cache, reporter: Reporter
) -> Iterator[Path | None]:
    """The archive or library to verify it in, if one is named. A build from a bundle downloads none."""
    if options.runtime or options.bundle or not plan.verify_with:
        yield options.runtime
        return
    label = "The package under `verify_with`"
    with _unpacked(plan.verify_with, label, None, cache, reporter) as top:
        yield find_library(top, plan, label, runtime_only=True).path


@contextmanager
def _unpacked(
    source: Source, label: str, bundle: Path | None, cache: Cache, reporter: Reporter
) -> Iterator[Path]:
    file = fetch([source], cache, reporter, bundle)[source.name]
    with cache.scratch(f"import-{file.name}-{os.getpid()}", reporter) as scratch:
        unpack(file, scratch / "package", label=label)
        yield scratch / "package"


def _identify(plan: Plan) -> str:
    assert plan.imports
    rows = tables(plan.own_rows)
    return hash_value(
        [
            pin_source(plan.sources[0]).model_dump(mode="json"),
            [plan.imports.file, plan.imports.runtimes],
            {file.name: _digest_of_licence(file) for file in plan.imports.licences},
            [plan.recipe, plan.variant, plan.cpu_level, asdict(plan.audit)],
            rows.model_dump(mode="json", include={"eps", "platforms", "arches", "sdks"}),
            [build_logic_hash("pipeline/importing/repack.py"), compressor_identity()],
            list(map(version, VERSIONED_LIBRARIES)),
        ]
    )


def _digest_of_licence(file: Path) -> str:
    return hashlib.sha256(read_bytes(file, limit=_LICENCE_LIMIT, what="licence")).hexdigest()
