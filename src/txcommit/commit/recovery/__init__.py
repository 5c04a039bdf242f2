"""What happens after a crash: deciding, recovering, resolving and reporting."""
