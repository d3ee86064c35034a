"""The schedulers that HIRE was published against."""
