"""Write labelled images as a data set that a training pipeline reads."""
