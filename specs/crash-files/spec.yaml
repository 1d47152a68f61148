# yaml-language-server: $schema=../../schemas/spec.schema.json
# A fuzzer's crash files, replayed under AddressSanitizer. It needs a C compiler.
apiVersion: nyx-orch/v1
kind: Harness
name: record-over-read
description: A record that claims a longer name than it has is read past its end.
finding: {cwe: 125, severity: medium, location: "record.c:16"}
tools: [cc]
build: {run: cc -g -fsanitize=address record.c -o record}
harness: {command: [./record], stdin: payload}
payload: {files: crashes/*}
control: 3ann
control_shows: {output_contains: ann}
oracle: {crashed: heap-buffer-overflow}
rejected_when: {exit_code: 2}
baseline:
  undo: {file: record.c, replace: "if (length >= size)", with: "if (0)"}
