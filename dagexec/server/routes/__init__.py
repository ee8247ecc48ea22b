"""The HTTP API. A route's docstring is its description in the OpenAPI document."""
