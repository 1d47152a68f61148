# yaml-language-server: $schema=../../../schemas/spec.schema.json
apiVersion: nyx-orch/v1
kind: Chain
extends: base.yaml
name: invoice-of-another
finding: {id: SHOP-2, title: Any customer can read any invoice, severity: high, cwe: 639, location: "app.py:68"}
baseline:
  undo: {file: app.py, replace: 'if found["owner"] != user():', with: "if not user():"}
steps:
  - uses: login.yaml
  - id: read
    http: {service: web, path: "/invoices/{{ payload }}", client: ann}
    payload: 2
    control: 1
    rejected_when: {http_status: 403}
oracle: {output_contains: "{{ canary }}"}
control_shows: {output_contains: two lamps}
