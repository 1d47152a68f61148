import re

from support.command import ROOT


def test_every_promise_names_a_test_that_exists():
    rows = re.findall(r"^\| [A-Z]\d+ \|.*", (ROOT / "docs/security.md").read_text(), re.MULTILINE)
    sources = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert rows
    for row in rows:
        names = re.findall(r"`(test_\w+)`", row)
        assert names and all(f"def {name}(" in sources for name in names), row
