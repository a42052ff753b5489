import os
import pty
import subprocess
import sys

from ortbuild.cli.progress import LineReporter, estimate

SCRIPT = """
import time
from ortbuild.cli.progress import make_reporter
reporter = make_reporter()
with reporter.step("Compiling [red]"):
    reporter.progress(1, 4, "1 of 4 files")
    reporter.note("a [bold]note")
    time.sleep(0.6)
"""


def test_the_estimate_follows_the_pace():
    assert (estimate(30, 1, 4), estimate(1, 1, 4), estimate(30, 4, 4)) == ("about 1:30 left", "", "")


def test_steps_fold_in_ci(monkeypatch, capsys):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    with LineReporter().step("Packing"):
        pass
    printed = capsys.readouterr()
    lines = printed.err.splitlines()
    assert (printed.out, lines[0], lines[-1]) == ("", "::group::Packing", "::endgroup::")
    assert "] Packing: " in lines[2]


def test_a_terminal_gets_a_bar_with_its_text_unchanged():
    ours, theirs = pty.openpty()
    environment = os.environ | {"CI": "", "TERM": "xterm", "COLUMNS": "120"}
    subprocess.run([sys.executable, "-c", SCRIPT], stderr=theirs, env=environment, check=True)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    assert all(text in shown for text in ("Compiling [red]", "25%", "1 of 4 files", "a [bold]note"))
