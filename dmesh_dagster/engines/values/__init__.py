"""SQL that reads one value as a contract type, and gives NULL where it does not fit."""
