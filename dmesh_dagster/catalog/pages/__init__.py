"""What each page of the catalog says, and how it is drawn."""
