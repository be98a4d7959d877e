"""`minigcn serve`: answering JSON requests about a graph that is in memory."""
