"""Specs for `ledger.py`."""

from pathlib import Path

from support.specs import chain

LEDGER = {"ledger.py": Path(__file__).with_name("ledger.py").read_text()}


def get(path, **more):
    return {"http": {"service": "web", "path": path} | more}


def reads(group, path, *before, bugs="", query=None, request=None, env=None, reset=None, **keys):
    """Ann asks for bob's invoice at this path. Specs of one group share an environment."""
    variables = {"GROUP": group, "BUGS": "{{ vars.bugs }}"} | (env or {})
    web = {"command": ["python3", "-S", "ledger.py"], "env": variables}
    step = get(f"/{path}/{{{{ payload }}}}", query=query or {}, **(request or {}))
    step |= {"payload": "bob", "control": "ann", "rejected_when": {"output_contains": "no"}}
    environment = {"services": {"web": web}, "share": True} | ({"reset": reset} if reset else {})
    usual = {"vars": {"bugs": bugs}, "baseline": {"vars": {"bugs": "a b c"}}, "settle": "10ms"}
    return chain(*before, step, environment=environment, **usual | keys)


def undone(path):
    return {"undo": {"file": "ledger.py", "replace": 'UNDONE = ""', "with": f'UNDONE = "{path}"'}}
