"""What stands between the routes and the store or the agent."""
