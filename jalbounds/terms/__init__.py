"""The terms of the bound other than the shift."""
