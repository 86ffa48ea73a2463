"""What the adapters of all queue libraries share."""
