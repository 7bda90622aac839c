"""Stands in for the part of flash_attn.layers that models import beside attention."""
