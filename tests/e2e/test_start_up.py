"""A plain harness pays for no feature that it does not use."""

import re
import subprocess
import sys

from support.command import write

SPEC = """
{apiVersion: nyx-orch/v1, kind: Harness, name: trivial, expect: not_confirmed, payload: bad, control: good,
 harness: {lang: python, invoke: print(@PAYLOAD)}, oracle: {output_contains: "{{ canary }}"}}
"""
APPLY = """
import sys
from nyx_orch.orchestrator.cli.main import main
try:
    main(["apply", "spec.yaml"])
finally:
    print(*sys.modules, file=sys.stderr)
"""
# Import these in the function that needs them.
OPTIONAL = re.compile(
    r"""(asyncio|distributed|dotenv|filelock|http|jinja2|jmespath|jsonschema|markupsafe|multiprocessing|pip
        |playwright|pydantic|pytest|python_on_whales|regex|rich|ssl|tarfile|xml|zipfile
        |nyx_orch\.(backends\.(agent|docker|vm)|env_builder\.compose)
        |nyx_orch\.orchestrator\.(cluster|drafts|existing_tests|steps\.(browser|http|pytest))
    )(\.\w+)*""",
    re.VERBOSE,
)


def test_a_trivial_apply_imports_nothing_optional(tmp_path):
    write(tmp_path, {"spec.yaml": SPEC})
    done = subprocess.run([sys.executable, "-c", APPLY], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    imported = done.stderr.split()
    assert "nyx_orch.orchestrator.judge.verdict" in imported
    assert not list(filter(OPTIONAL.fullmatch, imported))
