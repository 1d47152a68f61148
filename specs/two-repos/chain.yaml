# nyx-orch apply specs/two-repos --allow-install
apiVersion: nyx-orch/v1
kind: Chain
name: cross-account-invoice
description: A session from the accounts repo reads another user's invoice in the billing repo.
finding: {id: BILL-7, title: Invoices are served to any session, severity: high, cwe: 639}

vars: {check_owner: yes}
# With real repos, name the fix: `undo: {in: billing, commit: 3ef4e4e}`.
baseline:
  vars: {check_owner: no}

environment:
  repos:
    accounts: accounts # gives accounts-web and accounts-db
    billing: # gives billing-api and billing-db
      path: billing
      env:
        ACCOUNTS_URL: http://accounts-web:8000
        CHECK_OWNER: "{{ vars.check_owner }}"

steps:
  - id: bob
    http: {service: accounts-web, method: POST, path: /login, json: {user: bob}}
    outputs: {token: {json: token}}
  - id: bobs_invoice
    http:
      service: billing-api
      method: PUT
      path: /invoices/bob-1
      headers: {Authorization: "Bearer {{ steps.bob.outputs.token }}"}
      json: {note: "{{ canary }}"}

  - id: ann
    http: {service: accounts-web, method: POST, path: /login, json: {user: ann}}
    outputs: {token: {json: token}}
  - id: anns_invoice
    http:
      service: billing-api
      method: PUT
      path: /invoices/ann-1
      headers: {Authorization: "Bearer {{ steps.ann.outputs.token }}"}
      json: {note: two lamps}

  - id: read
    env: {TOKEN: "{{ steps.ann.outputs.token }}"}
    harness:
      lang: python
      setup: |
        import os
        from urllib.request import Request, urlopen
        from urllib.error import HTTPError
      invoke: |
        url = os.environ["NYX_SERVICE_BILLING_API_URL"] + "/invoices/" + @PAYLOAD
        try:
            print(urlopen(Request(url, headers={"Authorization": "Bearer " + os.environ["TOKEN"]})).read())
        except HTTPError as refusal:
            raise SystemExit(f"refused with {refusal.code}")
    payload: bob-1
    control: ann-1
    rejected_when: {stderr_contains: refused with 403}

oracle: {output_contains: "{{ canary }}"}
control_shows: {output_contains: two lamps}
