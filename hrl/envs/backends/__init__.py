"""Where training envs run. All back ends have the interface in `base`."""
