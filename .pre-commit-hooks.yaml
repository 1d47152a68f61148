# Both search a folder instead of taking the changed files: most YAML files are no specs, and a spec
# also breaks when a file that it names is moved.
- id: nyx-orch-validate
  name: nyx-orch validate
  description: Check every spec without running it.
  entry: nyx-orch validate
  args: [.]
  language: python
  pass_filenames: false
  always_run: true
  stages: [pre-commit, pre-merge-commit, manual]
  minimum_pre_commit_version: 3.2.0

- id: nyx-orch-apply
  name: nyx-orch apply
  description: Run every spec before a push.
  entry: nyx-orch apply
  args: [.]
  language: python
  pass_filenames: false
  always_run: true
  stages: [pre-push, manual]
  minimum_pre_commit_version: 3.2.0
