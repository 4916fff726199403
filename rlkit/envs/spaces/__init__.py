"""From the values of Gymnasium's spaces to arrays and action indices, and back."""
