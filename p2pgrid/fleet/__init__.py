"""What runs on the operator's computer. No daemon imports it."""
