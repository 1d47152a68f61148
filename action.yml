name: nyx-orch
description: Replay security findings in a sandbox, and fail when a verdict is not the expected one.
branding: {icon: shield, color: purple}

inputs:
  paths:
    description: Spec files or folders, one on each line.
    default: .
  against:
    description: A git revision to take as every spec's baseline.
    default: ""
  args:
    description: More flags for `nyx-orch apply`, split at white space. Quotes and `$` mean nothing here.
    default: ""
  working-directory:
    description: The folder to run in.
    default: .
  python:
    description: The Python, 3.11 or later, that nyx-orch itself is installed with.
    default: python3

outputs:
  exit-code:
    description: That of `nyx-orch apply`.
    value: ${{ steps.apply.outputs.exit-code }}
  reports:
    description: A folder with report.json, report.xml (JUnit), report.sarif, report.md and report.html.
    value: ${{ steps.apply.outputs.reports }}
  sarif:
    description: The SARIF file. Empty if nothing ran.
    value: ${{ steps.apply.outputs.sarif }}

# Inputs reach the scripts as variables only, so that no branch name or title can become code.
runs:
  using: composite
  steps:
    - id: install
      name: Install nyx-orch
      shell: bash
      env:
        INPUT_PYTHON: ${{ inputs.python }}
      run: |
        if ! "$INPUT_PYTHON" -I -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
          found="$("$INPUT_PYTHON" -V 2>&1)" || found="not a working Python"
          echo "::error::nyx-orch needs Python 3.11 or later, but $INPUT_PYTHON is $found." \
            "Install one with actions/setup-python, and give its path as this action's input 'python'."
          exit 2
        fi
        venv="$RUNNER_TEMP/nyx-orch-venv"
        # Isolated, or a venv.py or pip.py of the checkout would be run.
        "$INPUT_PYTHON" -I -m venv "$venv"
        "$venv/bin/python" -I -m pip install --quiet --disable-pip-version-check \
          --constraint "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH"
        echo "program=$venv/bin/nyx-orch" >> "$GITHUB_OUTPUT"

    - id: apply
      name: Run the specs
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PROGRAM: ${{ steps.install.outputs.program }}
        INPUT_PATHS: ${{ inputs.paths }}
        INPUT_AGAINST: ${{ inputs.against }}
        INPUT_ARGS: ${{ inputs.args }}
      run: |
        reports="$(mktemp -d "$RUNNER_TEMP/nyx-orch-reports.XXXXXX")"
        set -- --json "$reports/report.json" --junit "$reports/report.xml" --sarif "$reports/report.sarif" \
          --markdown "$reports/report.md" --html "$reports/report.html"
        if [ -n "$INPUT_AGAINST" ]; then set -- "$@" "--against=$INPUT_AGAINST"; fi
        set -o noglob
        for word in $INPUT_ARGS; do set -- "$@" "$word"; done
        set -- "$@" --
        while IFS= read -r path; do
          if [ -n "$path" ]; then set -- "$@" "$path"; fi
        done <<< "$INPUT_PATHS"

        code=0
        "$PROGRAM" apply "$@" || code=$?

        echo "exit-code=$code" >> "$GITHUB_OUTPUT"
        echo "reports=$reports" >> "$GITHUB_OUTPUT"
        if [ -s "$reports/report.sarif" ]; then echo "sarif=$reports/report.sarif" >> "$GITHUB_OUTPUT"; fi
        if [ -s "$reports/report.md" ]; then cat "$reports/report.md" >> "$GITHUB_STEP_SUMMARY"; fi
        exit "$code"
