"""Bring services up and down: sandboxed processes and compose stacks."""
