"""Products and convolutions in the forms that XLA runs fast on a CPU. A GPU uses the stock ones."""
