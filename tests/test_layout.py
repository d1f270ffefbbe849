"""What import-linter cannot hold."""

import importlib
import re
from collections import Counter
from pathlib import Path

from benchmarks.__main__ import BENCHMARKS

PROJECT = Path(__file__).parents[1]
SOURCES = {
    path: path.read_text() for part in ("protocol", "agent", "controller") for path in (PROJECT / part).rglob("*.py")
}


def test_no_two_classes_share_a_name():
    names = Counter(name for text in SOURCES.values() for name in re.findall(r"^class ([A-Z]\w*)", text, re.MULTILINE))
    assert names and [name for name, count in names.items() if count > 1] == []


def test_untyped_dictionaries_are_only_where_htcondors_ads_come_in():
    assert {path.name for path, text in SOURCES.items() if "dict[str, Any]" in text} == {"ad_forms.py"}


def test_every_link_in_the_docs_leads_somewhere():
    broken, pages = [], [PROJECT / "README.md", *(PROJECT / "docs").rglob("*.md")]
    for page in pages:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor and target.exists() else []
            anchors = {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert len(pages) > 20 and broken == []


def test_every_benchmark_still_starts():
    for name in BENCHMARKS:
        is_package = (PROJECT / "benchmarks" / name).is_dir()
        assert importlib.import_module(f"benchmarks.{name}.__main__" if is_package else f"benchmarks.{name}").main
    assert {"console", "fleet"} <= set(BENCHMARKS)
