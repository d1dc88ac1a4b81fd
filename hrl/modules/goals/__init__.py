"""Goal spaces, hindsight relabelling, goal selection and density estimates."""
