"""The program that runs inside the guest: it starts one child and speaks for it to the host.

It runs on the guest's Python, 3.9 or later, and is part of every boot. Under emulation `socket`,
`ctypes` or `threading` would each slow that noticeably, so it keeps to the C modules beneath them.
"""
