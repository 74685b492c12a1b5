"""Routing in a live community: who may be asked, how often, and why."""
