"""Carries out what was decided and recorded. Nothing here decides anything."""
