"""Full networks: a body that gives features, under one linear head. Each file holds one family."""
