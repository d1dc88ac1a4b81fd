"""LeRobot's datasets, in its formats 2 and 3. They are read without LeRobot itself."""
