"""All that only the stores of earlier releases need."""
