"""The jobs that the command line and pytest start: their plan, their work and their record."""
