"""Days of random faults, and what they cost the jobs."""
