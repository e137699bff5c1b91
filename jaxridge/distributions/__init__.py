"""The response model: distributions, links and supports."""
