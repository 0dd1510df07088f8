"""Methods turn losses into weights; the solvers here fit linear heads to them."""
