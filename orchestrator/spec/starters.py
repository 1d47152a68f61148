"""The specs that `nyx-orch init` writes. Each brings a small target of its own, so it runs anywhere."""

import os
import re
from contextlib import suppress
from pathlib import Path
from string import Template

from nyx_orch.orchestrator.errors import Refused
from nyx_orch.orchestrator.permissions import Permissions, work_tree
from nyx_orch.orchestrator.spec.parse.schema import schema_text

_HEAD = """\
# yaml-language-server: $$schema=$schema
#
# This spec runs as it is, against the example under `files`. To make it yours, delete the
# example, and point $pointer at your own code.
apiVersion: nyx-orch/v1
kind: $kind
name: $name

# Carried into every report. `location: "app/files.py:31"` places it in the code.
finding: {id: APP-1, title: $title, severity: high, cwe: $cwe}

# Your code, from this file. Each run gets a throwaway view of it, and it is never written.
workspace: $workspace

# Silence passes only with a proof that the spec can still fire. Here that is the `witness`.
# For your own code, name a revision that has the bug. The fix is then found and undone, and the
# verdict is `fixed` only if the payload fires without it.
# baseline: {git: v1.4.0}
"""

_HARNESS = """
# Laid into each view. The canary is random and new for each run, so no code can print it by chance.
files:
  reports/march.txt: March figures
  reports/own.txt: {template: "{{ canary }}"}
  private.txt: {template: "{{ canary }}"}
  example_reports.py: |
    from pathlib import Path

    def read(name):
        path = Path("reports", name)
        # Delete these two lines to see the verdict `confirmed`.
        if ".." in path.parts:
            raise ValueError("not a report")
        return path.read_text()

# It runs with the control, the payload and the witness. @PAYLOAD stands for that value.
harness:
  lang: python # or sh, bash, node
  setup: import example_reports
  invoke: print(example_reports.read(@PAYLOAD))

# The input that triggers the bug, and what shows that it did.
payload: ../private.txt
oracle: {output_contains: "{{ canary }}"}

# A harmless input, and what shows that the code really ran.
control: march.txt
control_shows: {output_contains: March}

# A permitted input that fires the oracle, which shows that a leak would be seen.
witness: own.txt

# How fixed code refuses the payload. Any other failure is `inconclusive`, never a pass.
rejected_when: {raised: ValueError}
"""

_CHAIN = """
# Laid into each view.
files:
  example_service.py: |
    import json, os
    from http.server import BaseHTTPRequestHandler
    from socketserver import TCPServer

    NOTES = {"ann": "Buy two lamps", "bob": os.environ["BOBS_NOTE"]}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.answer(200, {"token": "token-of-" + self.path.rpartition("/")[2]})

        def do_GET(self):
            owner = self.path.rpartition("/")[2]
            # Delete these two lines to see the verdict `confirmed`.
            if self.headers["Authorization"] != "Bearer token-of-" + owner:
                return self.answer(403, {})
            self.answer(200, {"note": NOTES[owner]})

        def answer(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    TCPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()

# Started afresh for each pass. For a compose project, write `repos: {shop: .}` instead.
environment:
  services:
    notes:
      command: [python3, example_service.py] # It listens on 127.0.0.1:$$PORT.
      # The canary is random and new for each pass, so only the bug can show it.
      env: {BOBS_NOTE: "{{ canary }}"}

# Walked with the control, with the payloads, and with the witness.
steps:
  - id: login
    http: {service: notes, method: POST, path: "/login/{{ payload }}"}
    payload: ann
    witness: bob # He may read his own note, which shows that a leak would be seen.
    outputs: {token: {json: token}}
  - id: read
    http:
      service: notes
      path: "/notes/{{ payload }}"
      headers: {Authorization: "Bearer {{ steps.login.outputs.token }}"}
    payload: bob
    control: ann
    # How fixed code refuses the payload. Any other failure is `inconclusive`, never a pass.
    rejected_when: {http_status: 403}

# What the last step shows if the bug is there, and what shows that the control really worked.
oracle: {output_contains: "{{ canary }}"}
control_shows: {output_contains: two lamps}
"""

_KINDS = {
    "harness": (_HARNESS, "`harness`", "A report's name reaches other files", 22),
    "chain": (_CHAIN, "`environment` and `steps`", "One user reads another's note", 639),
}
KINDS = tuple(_KINDS)
_SCHEMA = "nyx-orch.schema.json"


def write_starter(path: Path, kind: str) -> Path:
    """Write a spec at this path or in this folder, and the schema beside it. Nothing is overwritten."""
    body, pointer, title, cwe = _KINDS[kind]
    is_file = path.suffix.lower() in (".yaml", ".yml") and not os.path.isdir(path)
    spec = path if is_file else path / f"{kind}.yaml"
    try:
        workspace = _workspace(Path(os.path.realpath(spec.parent)))
        if os.path.lexists(spec):
            raise Refused(f"{spec} exists already; name another file: nyx-orch init NAME.yaml")
        spec.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            _create(spec.with_name(_SCHEMA), schema_text("spec"))
        name = re.sub("[^A-Za-z0-9]+", "-", spec.stem).strip("-")[:60] or kind
        text = Template(_HEAD + body).substitute(
            kind=kind.title(),
            name=f'"{name}"' if name[0].isdigit() else name,
            workspace=workspace,
            schema=f"./{_SCHEMA}",
            pointer=pointer,
            title=title,
            cwe=cwe,
        )
        _create(spec, text)
    except OSError as error:
        raise Refused(f"cannot write {error.filename or spec}: {error.strerror}") from None
    return spec


def _workspace(folder: Path) -> str:
    """The top of the project: a new folder of specs holds no code, and no history for a baseline."""
    here = Path.cwd()
    permissions = Permissions(current_folder=here)
    for top in (work_tree(folder), here, folder):
        if top and folder.is_relative_to(top) and permissions.may_read(top, folder):
            return os.path.relpath(top, folder)
    raise Refused(f"a spec may not read {folder}; name a project's folder: nyx-orch init FOLDER")


def _create(path: Path, text: str) -> None:
    file = path.open("x", encoding="utf-8")
    try:
        with file:
            file.write(text)
    except BaseException:
        # Half a file would stand in the way of the next try.
        path.unlink()
        raise
