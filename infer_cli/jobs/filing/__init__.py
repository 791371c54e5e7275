"""What a job does with the images themselves: sorting them, and tagging them in sidecars."""
