"""What the pixel methods measure: denoised versions, small samples, and objects."""
