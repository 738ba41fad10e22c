"""Is the mesh working? From recorded facts only: None means that there is no data."""
