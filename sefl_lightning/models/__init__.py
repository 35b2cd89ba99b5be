"""Networks, their weights and their costs."""
