"""Two operators that also run alone, as the first test of a new board."""
