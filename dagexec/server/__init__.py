"""The dashboard, the HTTP API and metrics. Nothing here imports or runs a workflow's code."""
