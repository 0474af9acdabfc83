"""Tasks: questions about tables, their prompts, token spans and scoring."""
