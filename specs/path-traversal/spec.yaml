# yaml-language-server: $schema=../../schemas/spec.schema.json
# A report's name must not lead out of the reports folder.
# The first spec confirms the bug in the vulnerable form; the second proves it fixed in the mended one.
apiVersion: nyx-orch/v1
kind: Harness
name: traversal-open
finding: {id: DEMO-1, title: Report names reach other files, severity: high, cwe: 22, location: "reports.py:10"}
expect: confirmed
sandbox: {env: {VERSION: vulnerable}}
files:
  reports/march.txt: March figures
  private.txt: {template: "{{ canary }}"}
harness:
  lang: python
  setup: import reports
  invoke: print(reports.read(@PAYLOAD))
payload: ../private.txt
control: march.txt
oracle: {output_contains: "{{ canary }}"}
control_shows: {output_contains: March}
---
apiVersion: nyx-orch/v1
kind: Harness
name: traversal-mended
finding: {id: DEMO-1, title: Report names reach other files, severity: high, cwe: 22, location: "reports.py:10"}
vars: {version: mended}
baseline: {vars: {version: vulnerable}}
sandbox: {env: {VERSION: "{{ vars.version }}"}}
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
