"""From terms to decisions, and to outcomes other than one number."""
