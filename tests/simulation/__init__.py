"""Drives the real decision core through random histories, and holds it to its promises."""
