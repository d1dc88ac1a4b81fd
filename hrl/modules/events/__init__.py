"""Events: the changes that an agent makes to the objects around it, and what uses them."""
