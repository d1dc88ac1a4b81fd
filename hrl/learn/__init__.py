"""Turning losses into gradient steps: optimizers, target networks and the driver that runs them."""
