"""A team's script under test: calling it for each alert, and many drills as one result."""
