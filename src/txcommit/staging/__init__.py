"""Transactions in memory. Nothing here writes."""
