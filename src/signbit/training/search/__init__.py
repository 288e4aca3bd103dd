"""Finding the best network within a chip's budget, described in docs/budgets.md.

`families` says which kinds of network are worth trying, `sizing` finds the largest of each that
fits, and `halving` decides which of those train, and for how long.
"""
