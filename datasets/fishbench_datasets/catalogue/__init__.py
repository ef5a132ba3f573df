"""The named datasets: where each comes from, and how it is fetched and laid out."""
