# yaml-language-server: $schema=../../schemas/spec.schema.json
# The fixed query refuses nothing: it finds no rows. So there is no `rejected_when`.
# To see the bug: nyx-orch apply specs/sql-injection --only baseline -v
apiVersion: nyx-orch/v1
kind: Harness
name: notes-sql-injection
finding: {id: DEMO-2, title: The owner is pasted into SQL, severity: critical, cwe: 89, location: "notes.py:14"}
baseline:
  undo:
    file: notes.py
    replace: '?", [owner]'
    with: "'%s'\" % owner"
harness:
  lang: python
  setup: |
    import os, notes
    database = notes.connect({"user-a": "buy milk", "user-b": os.environ["NYX_CANARY"]})
  invoke: print(notes.notes_of(database, @PAYLOAD))
payload:
  - "' OR '1'='1"
  - "' UNION SELECT body FROM notes --"
control: user-a
oracle: {output_contains: "{{ canary }}"}
control_shows: {output_contains: buy milk}
