"""The one way in: from whatever a user passes to a prepared problem."""
