"""Settings, teams, domains, consumers and the dependency graph."""
