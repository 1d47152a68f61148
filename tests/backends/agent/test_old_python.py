"""A guest's Python may be 3.9."""

import ast

import pytest

from nyx_orch.backends.agent import source_of
from nyx_orch.backends.vm.guest import AGENT_MODULES


@pytest.mark.parametrize("module", AGENT_MODULES)
def test_the_agent_keeps_to_its_syntax_and_evaluates_no_union_of_types(module):
    source = source_of(module)
    nodes = list(ast.walk(ast.parse(source, feature_version=(3, 9))))
    hints = [getattr(node, field, None) for node in nodes for field in ("annotation", "returns")]
    if any("|" in ast.unparse(hint) for hint in hints if hint):
        assert "from __future__ import annotations" in source
