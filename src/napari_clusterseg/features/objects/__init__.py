"""Objects: tidying labels, splitting a class into objects, and measuring them."""
