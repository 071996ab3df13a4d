"""`{{ templates }}` in arguments and headers."""
