"""The one walk over a planned graph, the schedule that it gives, and those who read it."""
