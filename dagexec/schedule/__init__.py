"""Every rule about what runs when. Pure: no I/O, no clock, and seeded randomness."""
