"""A drop-in for willfarrell/autoheal: its settings, put in ours. The core knows nothing of it."""
