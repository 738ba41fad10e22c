"""Starting a mesh, and drafting a product from data that already exists."""
