"""Turns a failure into a finding, in five stages: confirm, place, reduce, explain and sign."""
