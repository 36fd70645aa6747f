"""Train on a traind pool from Python."""
