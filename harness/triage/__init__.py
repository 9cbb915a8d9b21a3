"""Turns a failure into a finding: small, explained by reruns, and with an id that names the fault."""
