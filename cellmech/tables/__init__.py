"""Tables: the data model, the generator, text formats and file readers."""
