"""What is predicted: labels of nodes or graphs, links, or embeddings."""
