"""Evidence from the `attributes` of profiles, with Fellegi-Sunter match weights."""
