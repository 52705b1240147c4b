"""The JSON Lines log of trials: history, training set and look-up table in one file."""
