"""The parts of link prediction: its split, losses, scorer, bipartite graphs and ranking."""
