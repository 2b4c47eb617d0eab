"""What happened during a drill, and the grade for it."""
