"""The validated plan."""
