# yaml-language-server: $schema=../../../schemas/spec.schema.json
apiVersion: nyx-orch/v1
kind: Chain
extends: base.yaml
name: search-sql-injection
finding: {id: SHOP-1, title: Search words are pasted into SQL, severity: critical, cwe: 89, location: "app.py:60"}
baseline:
  undo:
    file: app.py
    replace: sql.Literal(f"%{request.args.get('q', '')}%")
    with: sql.SQL(f"'%{request.args.get('q', '')}%'")
steps:
  - uses: login.yaml
  - id: search
    http: {service: web, path: /invoices, query: {q: "{{ payload }}"}, client: ann}
    payload: "' or owner = 'bob' --"
    control: lamp
oracle: {output_contains: "{{ canary }}"}
control_shows: {output_contains: two lamps}
