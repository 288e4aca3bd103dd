"""Which kernel runs each op, where its results lie, and the program that results."""
