"""The only code that knows image and table formats."""
