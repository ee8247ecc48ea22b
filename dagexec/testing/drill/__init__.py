"""Faults done to real processes, for `dagexec drill`, the fault suite and the benchmarks."""
