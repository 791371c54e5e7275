"""The layers that both formats have. Axes and shapes are in the file's own layout."""
