# yaml-language-server: $schema=../../../schemas/spec.schema.json
apiVersion: nyx-orch/v1
kind: Chain
extends: base.yaml
name: mass-assignment
finding: {id: SHOP-3, title: A customer can set their own role, severity: high, cwe: 915, location: "app.py:75"}
baseline:
  undo: {file: app.py, replace: "if not request.json.keys() <= EDITABLE:", with: "if not request.json:"}
steps:
  - {uses: login.yaml, with: {user: bob}}
  - id: edit
    http: {service: web, method: PATCH, path: /profile, client: bob, json: "{{ payload | fromjson }}"}
    payload: '{"role": "admin"}'
    control: '{"email": "bob@example.test"}'
    rejected_when: {http_status: 400}
  # No page shows the role, so ask the database.
  - id: look
    in: db
    run: $BIN/psql -tc "select role, email from users where name = 'bob'"
oracle: {output_contains: admin}
control_shows: {output_contains: bob@example.test}
