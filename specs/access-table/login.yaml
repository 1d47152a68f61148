apiVersion: nyx-orch/v1
kind: Steps
vars: {user: sam}
steps:
  - id: login
    http: {service: web, method: POST, path: "/login/{{ vars.user }}", client: user}
    check: {output_contains: welcome}
