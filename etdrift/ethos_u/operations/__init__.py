"""A module for each kind of operation, and those for the stages that they share."""
