"""cqa-bot: follows a site, and asks people about the questions that wait there."""
