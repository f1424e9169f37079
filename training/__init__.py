"""Offline work: suites, mock suites, fitting, tuning, evaluation and studies."""
