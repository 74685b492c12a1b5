"""Stand-ins for the APIs of Discourse, GitHub and Slack, all showing one made-up community."""
