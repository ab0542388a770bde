"""Between messages and tokens: prompts, retrieval, sampling, and the parsing of what a model writes."""
