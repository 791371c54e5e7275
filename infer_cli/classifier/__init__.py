"""What makes a graph an image classifier: its input, output, recipe, labels and kind of scores."""
