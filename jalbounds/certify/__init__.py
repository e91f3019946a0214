"""What a bound claims and rests on, as data and then as sentences."""
