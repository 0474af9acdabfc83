"""One file for each question: (model, examples) to a Result."""
