"""The processes that build and watch sandboxes on Linux.

    fork server   one for each backend; forks supervisors
    supervisor    one for each run at a time, and reused; PID 1 of its namespace, or a subreaper
    launcher      a supervisor's fork for each run; confines itself and becomes the child

They are single-threaded, so forking is safe, and they import little, so it is cheap.
"""
