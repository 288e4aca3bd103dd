"""Summaries of models and plots of training runs."""
