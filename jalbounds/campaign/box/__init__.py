"""A campaign whose population is a box, and whose labels are runs of a simulator."""
