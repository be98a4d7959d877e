"""As-of aggregates of events, and the features of a pair of nodes that are made from them."""
