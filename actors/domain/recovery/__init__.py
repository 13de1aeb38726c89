"""What to do about an attempt: accept it, repeat, reshape, compact, fall back or stop."""
