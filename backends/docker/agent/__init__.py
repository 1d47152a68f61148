"""The code that runs inside containers, on a Python that we bring along.

It may import only this package and the modules listed in `pack.MODULES`.
"""
