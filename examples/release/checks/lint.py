"""Refuse long lines. Usage: lint.py LIMIT FILE..."""

import sys
from pathlib import Path

limit, files = int(sys.argv[1]), sys.argv[2:]
complaints = [
    f"{file}:{number}: {len(line)} characters, over the limit of {limit}"
    for file in files
    for number, line in enumerate(Path(file).read_text().splitlines(), start=1)
    if len(line) > limit
]
print("\n".join(complaints) or "no line is too long")
sys.exit(1 if complaints else 0)
