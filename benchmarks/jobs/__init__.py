"""Jobs that are enqueued one at a time, on dagexec and on its peers."""
