"""GitHub issues and Discussions, from `gh`, GraphQL or the REST API."""
