"""Every op as array API code: the specification, and what runs where nothing is fused."""
