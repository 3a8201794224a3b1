"""Captures launches at a GPU's driver, whichever compiler made their kernels, through CUPTI's callbacks."""
