"""Stages that change sampled rewards: shaping, curiosity, skill rewards and scaling."""
