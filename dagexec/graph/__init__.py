"""What a workflow is: its models, its files, and the checks that make it a valid graph."""
