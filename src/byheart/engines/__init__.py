"""The engines that run the weights. Each is a package with a `Backend` and an `Engine`, and a line in `registry`."""
