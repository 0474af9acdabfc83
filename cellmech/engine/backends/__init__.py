"""The adapter, TransformerLens's two classes behind it, and loading."""
