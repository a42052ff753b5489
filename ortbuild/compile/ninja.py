"""Run Ninja, and report each step to the caller as it ends."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from ortbuild.compile.graph import NINJA_FILE
from ortbuild.compile.workspace import Workspace
from ortbuild.util import process
from ortbuild.util.errors import BuildError
from ortbuild.util.programs import NINJA

_STATUS = "[ninja] "
_FAILED = re.compile(r"FAILED: (?:\[code=(\d+)\] )?(\S+)")
_KILLED = re.compile(
    r"Killed|Terminated|terminated program|unable to execute command|out of memory|Cannot allocate memory"
    r"|memory exhausted|std::bad_alloc"
)
_SOURCE_ERROR = re.compile(r"^\S.*?:\d+(?::\d+)?: (?:fatal )?error: (?!cannot open file)", re.MULTILINE)
_ERROR = re.compile(r"\b(?:error|Error)(?: [A-Z]+\d+)?:|undefined reference|multiple definition")
_MSVC_SOURCE_ERROR = re.compile(r"\(\d+(?:,\d+)?\): error C\d+")
_SYMBOL_ERROR = re.compile(
    r"(?i)undefined (\w+ )?(symbol|reference)|duplicate symbol|multiple definition|LNK20\d\d"
)
_FIRST_SIGNAL_STATUS = 128


@dataclass(frozen=True)
class Failure:
    output_file: str
    status: int
    text: str

    @property
    def killed(self) -> bool:
        """Whether it was stopped from outside, most likely for memory. Its errors may be incomplete."""
        driver_lines = (
            line for line in self.text.splitlines() if not re.match(r" |\S+:\d+|.*:\d+:\d+: ", line)
        )
        return self.status > _FIRST_SIGNAL_STATUS or any(map(_KILLED.search, driver_lines))

    @property
    def in_source(self) -> bool:
        """Whether the compiler reported an error at a source line, which would recur on any machine."""
        return not self.killed and bool(
            _SOURCE_ERROR.search(self.text) or _MSVC_SOURCE_ERROR.search(self.text)
        )

    @property
    def in_symbols(self) -> bool:
        """Likewise for a linker's error about a symbol."""
        return not self.killed and bool(_SYMBOL_ERROR.search(self.text))


def first_error(text: str) -> str:
    """The first error of a compiler or linker, with the lines that show where it is."""
    lines = text.strip().splitlines()
    start = next((index for index, line in enumerate(lines) if _ERROR.search(line)), None)
    if start is None:
        return "\n".join(lines[-8:])
    end = start + 1
    while end < min(len(lines), start + 6) and lines[end].startswith((" ", ">>>")):
        end += 1
    return "\n".join(line[:400] for line in lines[start:end])


@dataclass
class _OutputParser:
    """Ninja prints a step's status line and output together, when the step ends."""

    on_done: Callable[[str], None]
    on_failure: Callable[[Failure], None]
    failures: int = 0
    _lines: list[str] = field(default_factory=list)

    def line(self, line: str) -> None:
        if line.startswith((_STATUS, "ninja: ")):
            self.flush()
        if line.startswith(_STATUS):
            self.on_done(line.rpartition(" ")[2])
        elif self._lines or _FAILED.match(line):
            self._lines.append(line)

    def flush(self) -> None:
        lines, self._lines = self._lines, []
        if lines and (failed := _FAILED.match(lines[0])):
            self.failures += 1
            # The second line repeats the command.
            self.on_failure(Failure(failed[2], int(failed[1] or 1), "\n".join(lines[2:])))


def run_ninja(
    workspace: Workspace,
    arguments: Sequence[str],
    environment: Mapping[str, str],
    on_done: Callable[[str], None],
    on_failure: Callable[[Failure], None],
) -> bool:
    """Build as much as possible, and return whether all of it succeeded. `on_failure` may raise to stop."""
    parser = _OutputParser(on_done, on_failure)
    finished = process.run(
        [NINJA, "-k", "0", *arguments],
        cwd=workspace.root,
        env={**workspace.environment, **environment, "NINJA_STATUS": _STATUS},
        log=workspace.log,
        on_line=parser.line,
    )
    parser.flush()
    if not finished.ok and not parser.failures:
        raise _ninja_error(finished, workspace)
    return finished.ok


def inputs_of(workspace: Workspace, targets: Sequence[str]) -> list[str]:
    """Every file that goes into the targets by CMake's rules, however indirectly."""
    return _query(workspace, "-t", "inputs", "--no-shell-escape", *targets).splitlines()


def direct_inputs_of(workspace: Workspace, target: str) -> list[str]:
    """The files that the step which makes `target` reads, with batches in place."""
    inputs = _query(workspace, "-f", NINJA_FILE, "-t", "query", target).partition("\n  outputs:")[0]
    return re.findall(r"^    (?:\| )?([^|].*)$", inputs, re.MULTILINE)


def command_of(workspace: Workspace, target: str) -> str:
    return _query(workspace, "-f", NINJA_FILE, "-t", "commands", "-s", target)


def _query(workspace: Workspace, *arguments: str) -> str:
    finished = process.run([NINJA, *arguments], cwd=workspace.root)
    if not finished.ok:
        raise _ninja_error(finished, workspace)
    return finished.output


def _ninja_error(finished: process.Completed, workspace: Workspace) -> BuildError:
    return BuildError(
        "compile-failed",
        f"Ninja stopped with status {finished.status}:\n{first_error(finished.output)}",
        f"Run the same command again to resume. The full log is {workspace.log}",
    )
