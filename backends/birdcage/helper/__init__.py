"""The processes that build and watch sandboxes on Linux.

    server      one for each backend; forks keepers
    keeper      one for each run at a time, and reused; PID 1 of its namespace, or a subreaper
    launcher    a keeper's fork for each run; confines itself and becomes the child

They are single-threaded, so forking is safe, and they import little, so it is cheap.
"""
