"""Dead letters: finding, retrying, editing and moving them."""
