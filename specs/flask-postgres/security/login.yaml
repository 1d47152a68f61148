# yaml-language-server: $schema=../../../schemas/spec.schema.json
apiVersion: nyx-orch/v1
kind: Steps
vars: {user: ann}
steps:
  - id: login
    http:
      service: web
      method: POST
      path: /login
      client: "{{ vars.user }}"
      form: {name: "{{ vars.user }}", password: "{{ vars.user }}"}
