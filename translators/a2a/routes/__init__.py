"""A2A through the SDK's own routes, with tasks served from our store."""
