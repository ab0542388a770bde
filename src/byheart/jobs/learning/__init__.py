"""Learning a text into a memory. Nothing here is imported when asking."""
