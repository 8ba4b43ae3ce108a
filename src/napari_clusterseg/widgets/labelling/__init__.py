"""The dock "Label a folder"."""
