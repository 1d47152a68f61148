"""Text in an odd character set neither hides a bug nor stops a sound spec."""

from support.command import ROOT
from support.specs import chain, harness, outcome, run_table

SILENT = "not_confirmed oracle_silent"
MARKER = {"output_contains": "TOP-SECRET"}


def printing(data, oracle):
    code = f"import sys\nsys.stdout.buffer.write({data!r} if @PAYLOAD == 'bad' else b'')"
    return harness(code, oracle=oracle, expect="not_confirmed")


def served(charset):
    answer = f"HTTP/1.1 200 OK\r\nContent-Type: text/html; charset={charset}\r\n\r\nfine"
    request = {"service": "web", "path": "/{{ payload }}", "query": {"raw": answer}}
    return chain(
        {"http": request, "payload": "bad", "control": "good"},
        environment={"services": {"web": {"command": ["python3", "wire.py"]}}},
        expect="not_confirmed",
    )


CASES = {
    "wide-with-no-mark": (
        "inconclusive marker_elsewhere",
        printing("TOP-SECRET".encode("utf-16-be"), MARKER),
    ),
    "stray-letter": (
        "inconclusive evidence_unreadable",
        printing(b"user=Jos\xe9;", {"output_matches": r"user=\w+;"}),
    ),
    "stray-byte-elsewhere": (SILENT, printing(b"\x89PNG", {"output_matches": r"user=\w+;"})),
    "real-replacement-character": (SILENT, printing("caf\ufffd".encode(), {"output_contains": "caf\xe9"})),
    "name-from-java": (SILENT, served("Windows-31J")),
    "name-with-a-prefix": (SILENT, served("x-gbk")),
}


def test_verdicts(tmp_path):
    files = {"wire.py": (ROOT / "tests/support/wire_server.py").read_text()}
    results = run_table(tmp_path, CASES, files=files)
    assert {name: outcome(each) for name, each in results.items()} == {n: c[0] for n, c in CASES.items()}
