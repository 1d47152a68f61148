# yaml-language-server: $schema=../../schemas/spec.schema.json
# One tenant logs in at accounts, then asks billing for another tenant's invoice.
# To see the bug: nyx-orch apply specs/two-services --only baseline -v
apiVersion: nyx-orch/v1
kind: Chain
name: cross-tenant-export
finding: {id: DEMO-5, title: Any tenant can export any invoice, severity: high, cwe: 639, location: "billing/app.py:22"}
baseline:
  undo: {in: billing, file: app.py, replace: 'invoice["tenant"] != tenant', with: "False"}
environment:
  services:
    accounts: {command: [python3, app.py], workspace: accounts}
    billing:
      command: [python3, app.py]
      workspace: billing
      env: {PRIVATE_NOTE: "{{ canary }}"}
      ready: {http: /health}
steps:
  - id: login
    http: {service: accounts, method: POST, path: /login, json: {tenant: a}}
    outputs: {token: {json: token}}
  - id: export
    http:
      service: billing
      path: "/invoices/{{ payload }}"
      headers: {Authorization: "Bearer {{ steps.login.outputs.token }}"}
    payload: b-1
    control: a-1
    rejected_when: {http_status: 403}
oracle: {output_contains: "{{ canary }}"}
control_shows: {json: {path: note, equals: Thank you}}
