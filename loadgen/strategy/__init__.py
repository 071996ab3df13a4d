"""Schedules and strategies. Pure: values in, values out, no clock."""
