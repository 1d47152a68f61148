# yaml-language-server: $schema=../../schemas/spec.schema.json
# Slowness is the bug. The control is as long as the payload, so length alone cannot explain it.
# To see the bug: nyx-orch apply specs/slow-regex --only baseline -v
apiVersion: nyx-orch/v1
kind: Harness
name: title-slow-regex
finding: {id: DEMO-3, title: The title check backtracks, severity: medium, cwe: 1333, location: "titles.py:5"}
baseline:
  undo: {file: titles.py, replace: '\w+(\s\w+)*\s?', with: '(\w+\s?)+'}
harness:
  lang: python
  setup: import titles
  invoke: print("valid:", titles.is_valid(@PAYLOAD))
payload: {template: "{{ 'a' * 40 }}!"}
control: {repeat: a, times: 41}
oracle: {slower_than: 1s}
control_shows: {output_contains: "valid: True"}
