"""Real fleets on one machine: for tests, for `dagexec dev` and for `dagexec drill`."""
