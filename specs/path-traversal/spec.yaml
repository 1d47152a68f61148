# yaml-language-server: $schema=../../schemas/spec.schema.json
# A report's name must not lead out of the reports folder.
# The first spec confirms a bug that is still open. The second proves a fix: without it, the payload fires.
apiVersion: nyx-orch/v1
kind: Harness
name: traversal-open
finding: {id: DEMO-6, title: Previews reach other files, severity: high, cwe: 22, location: "reports.py:16"}
expect: confirmed
files:
  reports/march.txt: March figures
  private.txt: {template: "{{ canary }}"}
harness:
  lang: python
  setup: import reports
  invoke: print(reports.first_line(@PAYLOAD))
payload: ../private.txt
control: march.txt
oracle: {output_contains: "{{ canary }}"}
control_shows: {output_contains: March}
---
apiVersion: nyx-orch/v1
kind: Harness
name: traversal-fixed
finding: {id: DEMO-1, title: Report names reach other files, severity: high, cwe: 22, location: "reports.py:10"}
baseline: {undo: {patch: traversal-fixed.undo.patch}}
files:
  reports/march.txt: March figures
  private.txt: {template: "{{ canary }}"}
harness:
  lang: python
  setup: import reports
  invoke: print(reports.read(@PAYLOAD))
payload: [../private.txt, ./../reports/../private.txt]
control: march.txt
oracle: {output_contains: "{{ canary }}"}
control_shows: {output_contains: March}
rejected_when: {raised: PermissionError}
