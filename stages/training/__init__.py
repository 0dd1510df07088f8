"""Full networks: backbones, batches and the one training loop."""
