"""Contract to pandera schema to report."""
