"""What a classifier is: a graph with its recipe, labels and head."""
