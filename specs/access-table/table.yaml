# Who may see what. The export has a known hole: mend it in desk.py, and take out its `expect`.
apiVersion: nyx-orch/v1
kind: Chain
name: help-desk
environment:
  services:
    web: {command: [python3, desk.py]}
access:
  roles:
    guest: []
    support: [{uses: login.yaml, with: {user: sam}}]
    admin: [{uses: login.yaml, with: {user: ada}}]
  rejected_when: {http_status: [401, 403]}
  rules:
    - {id: tickets, http: {service: web, path: /tickets, client: user}, allow: [support, admin]}
    - {id: settings, http: {service: web, path: /settings, client: user}, allow: [admin]}
    - id: export
      http: {service: web, path: /export, client: user}
      allow: [admin]
      shows: {output_contains: customers}
      finding: {title: Support can export all customers, severity: high, cwe: 862}
      expect: confirmed
