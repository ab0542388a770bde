"""`byheart calibrate`: fits the selectors that choose the widths of a model's pages."""
