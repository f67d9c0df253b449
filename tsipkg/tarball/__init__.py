"""Reading tar archives, ours or anybody's."""
