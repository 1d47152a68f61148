"""Compiles the files that its input names into one pack, which `python_site.py` reads. None is run."""

import _imp
import marshal
import sys
import warnings

# A file that gives a warning is left out, so that every run still shows it.
warnings.simplefilter("error")
index, entries, offset = {}, [], 0
for path in sys.stdin.buffer.read().split(b"\n"):
    try:
        with open(path, "rb") as file:
            source = file.read()
        entries.append(marshal.dumps((source, compile(source, "", "exec", dont_inherit=True))))
    except Exception:
        continue
    index[_imp.source_hash(0, source)] = offset, len(entries[-1])
    offset += len(entries[-1])
sys.stdout.buffer.write(b"".join([marshal.dumps({sys.version: index}), *entries]))
