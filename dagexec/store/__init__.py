"""Where runs are kept: SQLite on one machine, Redis for a fleet. Stores hold no rules."""
