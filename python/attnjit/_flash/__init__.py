"""What the stand-ins for flash-attn's versions and for FlashMLA share."""
