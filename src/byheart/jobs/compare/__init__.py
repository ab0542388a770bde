"""`byheart compare`: what models, engines and page settings cost, with exact attention as the reference."""
