"""The APIs of Discourse, GitHub and Slack, behind one interface."""
