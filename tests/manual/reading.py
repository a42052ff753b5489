"""The manual's pages, and the commands and code in them."""

import re

from tests.manual.pages import ROOT

MANUAL = (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))
PAGES = (*MANUAL, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md")
FENCE = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")


def section(page, title):
    return page.read_text(encoding="utf-8").split(f"\n## {title}\n")[1].split("\n## ")[0]


def shell_lines(text):
    """Those of indented blocks, and then those of `sh` fences."""
    blocks = re.findall(r"\n\n((?: {4}.*\n)+)", FENCE.sub("", text))
    blocks += [code for language, code in FENCE.findall(text) if language == "sh"]
    return [line.strip() for block in blocks for line in block.replace("\\\n", "").splitlines()]
