"""What is computed, as expressions, and how, as schedule templates with knobs."""
