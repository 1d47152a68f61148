"""Bounds on what a spec can cost the host. They lie well above real use; docs/limits.md lists them.

The counts of payloads, services and repeats are bounded by the schema.
"""

from nyx_orch.backends.contract import MIB

FILE_BYTES = 4 * MIB
# Of a file that `draft` reads.
RECORDING_BYTES = 256 * MIB
NESTING = 64
# Of one document, with every alias counted at its full size.
EXPANDED_NODES = 100_000
EXPANDED_TEXT = 16 * MIB
MATRIX_COMBINATIONS = 1_000
PASSES = 10_000
# Of a chain, with those of its Steps files.
STEPS = 1_000
# Of one `http` step: in turn, and at once. A relay carries no more than 128 connections.
TIMES = 1_000
TIMES_TOGETHER = 100
# Files that `extends`, or `uses`, may lead through.
SHARED_DEPTH = 16

VALUE_BYTES = 16 * MIB
# What reading one spec may take, over all its matrix combinations.
SPEC_BYTES = 256 * MIB
SPEC_CPU_SECONDS = 10.0
# A part of a spec that is larger than this is made when it is used.
KEPT_PART_BYTES = 16 * 1024
# Of all the values that the specs of a run keep in memory.
KEPT_BYTES = 512 * MIB

TEMPLATE_CPU_SECONDS = 2.0
TEMPLATE_MEMORY = 512 * MIB
REGEX_SECONDS = 2.0
# Of what is inside one packed output, such as a download in gzip or zip.
UNPACKED_BYTES = 16 * MIB

DURATION_SECONDS = 24 * 3600
OUTPUT_BYTES = 64 * MIB
PIDS = 8_192
OPEN_FILES = 65_536
DISK_BYTES = 16 * 1024 * MIB
