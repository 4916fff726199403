"""The file that an agent is saved in: its container, its contents, and earlier formats."""
