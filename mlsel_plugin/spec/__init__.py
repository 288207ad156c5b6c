"""What the user asked for, and the checked plan made from it."""
