"""Ask and tell: what to label next, when to audit, and when to stop."""
