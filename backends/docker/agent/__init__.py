"""The code that runs inside containers, on a Python that we bring along.

It may import only `pack.MODULES`, and those of our modules that its `AgentContainer` sends along.
"""
