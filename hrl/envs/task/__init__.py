"""An env's rewards and terminations, for any goal."""
