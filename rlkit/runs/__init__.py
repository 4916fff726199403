"""Run folders and what they hold: the plan, the episode log, the curve; and videos."""
