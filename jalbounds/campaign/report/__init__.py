"""A campaign in numbers and in words: its status, its claim and its advice."""
