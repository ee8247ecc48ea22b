"""`python -m workers`: a worker for this package's tasks. It takes `dagexec worker`'s options."""

import sys

from dagexec.cli import main

# Whoever can submit a run can call every function that is defined in these, with any arguments.
PERMITTED = ["workers.tasks"]

if __name__ == "__main__":
    sys.argv[1:1] = ["worker", *(f"--import={module}" for module in PERMITTED)]
    main()
