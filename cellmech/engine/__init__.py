"""The only code that knows TransformerLens: loading, hooks, and fast exact runs."""
