# yaml-language-server: $schema=../../schemas/spec.schema.json
# The output is the same whether or not the request was made, so a listener of this pass catches it.
# To see the bug: nyx-orch apply specs/blind-request --only baseline -v
apiVersion: nyx-orch/v1
kind: Harness
name: avatar-blind-request
finding: {id: DEMO-4, title: Avatar import fetches any URL, severity: high, cwe: 918, location: "avatars.py:10"}
baseline:
  undo: {file: avatars.py, replace: 'urlsplit(url).scheme != "data"', with: "False"}
harness:
  lang: python
  setup: import avatars
  invoke: print(avatars.import_avatar(@PAYLOAD))
payload: {template: "{{ callback_url }}/avatar.png"}
control: "data:image/png;base64,AAAA"
oracle: {callback: true}
control_shows: {output_contains: imported}
rejected_when: {raised: ValueError}
