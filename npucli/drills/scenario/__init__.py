"""A drill's file, the plan that a seed makes of it, and setting that plan up."""
