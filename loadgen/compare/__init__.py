"""Telling a regression from noise between stored runs. docs/regressions.md has the method."""
