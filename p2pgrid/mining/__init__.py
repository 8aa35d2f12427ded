"""Clustering, in numpy alone."""
