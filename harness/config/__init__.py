"""What the user chose: options, settings, architectures and targets."""
