"""Case folders: a finding's exact bytes and all that is needed to repeat it, as described in docs/findings.md."""
