"""What `signbit summary` reports: a model's layers, size, work and estimated energy."""
