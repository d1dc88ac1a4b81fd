"""Learners. Each file has the same order: config, networks, acting, losses."""
