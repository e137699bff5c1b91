"""Tables and plots of figures that are already worked out."""
