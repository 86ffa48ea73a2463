"""What is the matter with each replica, if anything."""
