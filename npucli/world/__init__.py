"""The world around the nodes: the clock, jobs, hidden causes, the scheduler and alerts."""
