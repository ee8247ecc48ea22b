"""Each feature at two sizes, through Python, the command line and HTTP."""
