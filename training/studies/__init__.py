"""The two papers' results, each as a grid of recipes and a plot, for any suite."""
