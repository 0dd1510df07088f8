"""What Python users hold in their hands: an estimator, a loss, and their own module and data sets."""
