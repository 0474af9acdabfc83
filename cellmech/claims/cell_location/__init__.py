"""The claims of CL, "How Do Language Models Understand Tables?" (arXiv 2602.08548)."""
