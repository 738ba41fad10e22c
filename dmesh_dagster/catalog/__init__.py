"""The site and the exports."""
