"""The name under which `user_code` and the hubs import `suggestion_sentence`."""

from etdrift.suggestions import suggestion_sentence as suggestion

__all__ = ["suggestion"]
