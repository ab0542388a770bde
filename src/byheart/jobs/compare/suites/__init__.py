"""The suites of `byheart compare`, and the texts and questions that they use."""
