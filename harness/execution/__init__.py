"""Sends a model along a route to warm guests, and brings back a trial."""
