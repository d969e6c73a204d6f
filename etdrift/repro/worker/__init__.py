"""Drafts reproducers: folders that show a failure with no etdrift."""
