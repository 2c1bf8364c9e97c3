"""Private. The only place that starts Ray, and the signs of life that its processes give."""
